package shm

import (
	"sync/atomic"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// Go's atomics are sequentially consistent. So bytes are written before the head that
// covers them, and read before the tail.

var errDamaged = &socket.Error{Errno: syscall.EPROTO, Cause: "the peer has damaged the shared segment"}

// A producer fills the peer's ring.
type producer struct {
	ring       []byte
	head, tail *atomic.Uint32
	// written is our own head, and taken the tail as it was last seen.
	written, taken uint32
}

func (p *producer) room() int { return len(p.ring) - int(p.written-p.taken) }

// refresh looks at the tail. One that is impossible is not taken.
func (p *producer) refresh() (moved bool, _ error) {
	tail := p.tail.Load()
	if tail-p.taken > p.written-p.taken {
		return false, errDamaged
	}
	moved, p.taken = tail != p.taken, tail
	return moved, nil
}

// put needs room.
func (p *producer) put(bytes []byte) {
	if n := copy(p.ring[int(p.written)&(len(p.ring)-1):], bytes); n < len(bytes) {
		copy(p.ring, bytes[n:])
	}
	p.written += uint32(len(bytes))
}

func (p *producer) publish() { p.head.Store(p.written) }

// A consumer empties our ring.
type consumer struct {
	ring       []byte
	head, tail *atomic.Uint32
	// taken is our own tail, and written the head as it was last seen.
	written, taken uint32
	published      uint32 // the tail, as last stored
}

func (c *consumer) buffered() int { return int(c.written - c.taken) }

// refresh looks at the head. One that is impossible is not taken.
func (c *consumer) refresh() error {
	head := c.head.Load()
	if head-c.written > uint32(len(c.ring)-c.buffered()) {
		return errDamaged
	}
	c.written = head
	return nil
}

// peek stops at the ring's end.
func (c *consumer) peek() []byte {
	rest := c.ring[int(c.taken)&(len(c.ring)-1):]
	return rest[:min(len(rest), c.buffered())]
}

// consume reports whether it has given room back. It does that in steps, since each store
// costs a barrier. A producer that finds no room is short of far more than one step.
func (c *consumer) consume(n int) (freed bool) {
	const step = 4 << 10
	if c.taken += uint32(n); c.taken-c.published < step {
		return false
	}
	c.published = c.taken
	c.tail.Store(c.taken)
	return true
}
