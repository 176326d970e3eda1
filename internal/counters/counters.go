// Package counters has what connections count, and the sums for the whole process.
package counters

import "time"

// Counters say what a stream has done. Each part counts in plain fields, under a lock
// that is held anyway, so counting costs next to nothing.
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

// Add adds another's counts.
func (c *Counters) Add(other Counters) {
	c.BytesSent += other.BytesSent
	c.BytesReceived += other.BytesReceived
	c.InlineSends += other.InlineSends
	c.RDMAWrites += other.RDMAWrites
	c.Doorbells += other.Doorbells
	c.CreditStall += other.CreditStall
	c.Registered += other.Registered
}

// A StallClock reads the time only when a stall begins or ends.
type StallClock struct {
	stalled bool
	since   time.Time
	total   time.Duration
}

// Note is kept small enough to be inlined, since every progress runs it.
func (c *StallClock) Note(stalled bool) {
	if stalled != c.stalled {
		c.toggle()
	}
}

// Since returns when the present stall began, or the zero time.
func (c *StallClock) Since() time.Time {
	if !c.stalled {
		return time.Time{}
	}
	return c.since
}

func (c *StallClock) toggle() { c.total, c.since, c.stalled = c.Read(), time.Now(), !c.stalled }

// Read returns the time of all stalls so far.
func (c *StallClock) Read() time.Duration {
	if c.stalled {
		return c.total + time.Since(c.since)
	}
	return c.total
}
