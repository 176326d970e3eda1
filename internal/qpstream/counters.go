package qpstream

import (
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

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
	s.Lock()
	defer s.Unlock()
	c := Counters{
		BytesSent: uint64(s.out.posted), BytesReceived: s.in.received,
		InlineSends: s.out.inlineSends, RDMAWrites: s.out.rdmaWrites,
		Doorbells: s.out.queue.doorbells, CreditStall: s.out.stall.read(),
	}
	if s.State() != socket.Released {
		c.Registered = len(s.memory.shared.Bytes()) + len(s.memory.private.Bytes()) +
			s.in.tuner.registered() + s.out.tuner.registered() + s.mappings.registered() + s.registrar.registered()
	}
	return c
}

// A stallClock reads the time only when a stall begins or ends.
type stallClock struct {
	stalled bool
	since   time.Time
	total   time.Duration
}

// note is kept small enough to be inlined, since every progress runs it.
func (c *stallClock) note(stalled bool) {
	if stalled != c.stalled {
		c.toggle()
	}
}

func (c *stallClock) toggle() { c.total, c.since, c.stalled = c.read(), time.Now(), !c.stalled }

func (c *stallClock) read() time.Duration {
	if c.stalled {
		return c.total + time.Since(c.since)
	}
	return c.total
}
