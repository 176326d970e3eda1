package trunk

import "time"

const (
	// maxCorked is the most that waits for others.
	maxCorked = 8 << 10
	// The next read or write ends a hold that has taken as long as corkFlushes would, or longestCork.
	corkFlushes, longestCork = 32, 5 * time.Millisecond
	// After one that was kept far longer by a slow program, corkRest flushes go without.
	corkRest = 256
)

// A cork keeps small writes from a carrier whose flush is dear, while readers that the trunk has woken
// are still to run. They are likely to answer, and the last of them flushes for all, so it needs no
// timer. The trunk's lock guards it.
type cork struct {
	awake     int       // such readers
	pressing  bool      // a frame that must not wait is unflushed
	since     time.Time // zero unless it is holding
	flushTime time.Duration
	rest      int
}

// holds reports whether so many bytes should stay unflushed.
func (c *cork) holds(bytes int) bool {
	switch {
	case c.awake == 0 || c.pressing || bytes >= maxCorked:
		return false
	case c.rest > 0:
		c.rest--
		return false
	case c.since.IsZero():
		c.since = time.Now()
		return true
	}
	return time.Since(c.since) <= c.limit()
}

func (c *cork) limit() time.Duration { return min(corkFlushes*c.flushTime, longestCork) }

// release learns from the flush that ends a hold.
func (c *cork) release(flush func()) {
	begun := time.Now()
	flush()
	if c.flushTime > 0 && begun.Sub(c.since) > 4*c.limit() {
		c.rest = corkRest
	}
	c.flushTime, c.since = (3*c.flushTime+time.Since(begun))/4, time.Time{}
}

// noteAwake follows a delivery to a blocked Read, which is sure to come back for the lock.
func (s *Stream) noteAwake() {
	if s.trunk.info.DearFlush && !s.awake {
		s.awake = true
		s.trunk.out.cork.awake++
	}
}

func (s *Stream) noteResumed() {
	if s.awake && !s.ReaderWaiting() {
		s.awake = false
		s.trunk.out.cork.awake--
	}
}
