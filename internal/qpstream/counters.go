package qpstream

import (
	"maps"
	"sync"
	"time"
)

// Counters say what a stream has done. They are plain fields under a lock that is
// held anyway, so counting costs next to nothing.
type Counters struct {
	// Bytes that WriteAt places count as sent. Their receiver never hears of them.
	BytesSent, BytesReceived uint64
	// InlineSends and RDMAWrites count the messages that carried bytes to the peer.
	InlineSends, RDMAWrites uint64
	Doorbells               uint64
	// CreditStall is the time for which bytes were waiting for the peer to make room.
	CreditStall time.Duration
	// Registered is the memory that is registered now.
	Registered int
}

func (c *Counters) add(other Counters) {
	c.BytesSent += other.BytesSent
	c.BytesReceived += other.BytesReceived
	c.InlineSends += other.InlineSends
	c.RDMAWrites += other.RDMAWrites
	c.Doorbells += other.Doorbells
	c.CreditStall += other.CreditStall
	c.Registered += other.Registered
}

// Counters returns a snapshot. It also works after Close.
func (s *Stream) Counters() Counters {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.counters
	c.BytesSent = uint64(s.posted)
	if s.stalled {
		c.CreditStall += time.Since(s.stalledAt)
	}
	if !s.released {
		c.Registered = len(s.shared.Bytes()) + len(s.private.Bytes()) + s.in.size + s.out.size + s.maps.registered()
		for _, r := range s.retired {
			c.Registered += len(r.region.Bytes())
		}
		for _, region := range s.unused {
			c.Registered += len(region.Bytes())
		}
	}
	return c
}

// timeStall is kept small enough to be inlined, since every pump runs it.
func (s *Stream) timeStall() {
	if s.posted < s.written || s.writerWaiting || s.stalled {
		s.noteStall()
	}
}

// noteStall reads the clock only when a stall begins or ends.
func (s *Stream) noteStall() {
	stalled := (s.posted < s.written || s.writerWaiting) && s.sender.Room() == 0 && !s.silent
	switch {
	case stalled == s.stalled:
	case stalled:
		s.stalledAt = time.Now()
	default:
		s.counters.CreditStall += time.Since(s.stalledAt)
	}
	s.stalled = stalled
}

// census knows the process's streams. Its lock comes before a stream's mu.
var census = struct {
	sync.Mutex
	open  map[*Stream]struct{}
	ended map[Route]Total
}{open: map[*Stream]struct{}{}, ended: map[Route]Total{}}

// A Total is the sum over some streams.
type Total struct {
	Counters
	// Open counts those that have not been released.
	Started, Open int
}

func (t Total) with(s *Stream, open int) Total {
	t.add(s.Counters())
	t.Started++
	t.Open += open
	return t
}

// TotalsByRoute covers all streams that this process has started.
func TotalsByRoute() map[Route]Total {
	census.Lock()
	defer census.Unlock()
	totals := maps.Clone(census.ended)
	for s := range census.open {
		totals[s.route] = totals[s.route].with(s, 1)
	}
	return totals
}

// Totals returns the sum over all streams that this process has started, and how
// many of them have not been released.
func Totals() (sum Counters, open int) {
	for _, total := range TotalsByRoute() {
		sum.add(total.Counters)
		open += total.Open
	}
	return sum, open
}

func (s *Stream) enrol() {
	census.Lock()
	defer census.Unlock()
	census.open[s] = struct{}{}
}

func (s *Stream) strikeOff() {
	census.Lock()
	defer census.Unlock()
	census.ended[s.route] = census.ended[s.route].with(s, 0)
	delete(census.open, s)
}
