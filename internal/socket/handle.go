package socket

import (
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// A Handle is what the program has done to a connection: its deadlines, and what it has
// shut. It needs no lock of the caller's. A Socket has one, and so has TLS above it.
type Handle struct {
	Reader, Writer Side

	mu   sync.Mutex // so that no deadline's timer starts after Close
	shut atomic.Uint32
}

// A Side is one direction of a Handle. A call holds its lock throughout, so that one at
// a time sleeps on its Waiter.
type Side struct {
	sync.Mutex
	*Waiter
}

// A Shutdown is a set of things that the program is done with.
type Shutdown uint32

// What can be shut.
const (
	ShutRead Shutdown = 1 << iota
	ShutWrite
	Closed
)

// NewHandle returns one that is open, with no deadlines.
func NewHandle() Handle {
	return Handle{Reader: Side{Waiter: NewWaiter()}, Writer: Side{Waiter: NewWaiter()}}
}

// Is reports whether one thing is shut.
func (h *Handle) Is(how Shutdown) bool { return Shutdown(h.shut.Load())&how != 0 }

// Shut wakes the calls that it ends. It reports whether none of these was shut before.
func (h *Handle) Shut(how Shutdown) (first bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	before := Shutdown(h.shut.Or(uint32(how)))
	if how&Closed != 0 {
		h.Reader.Set(time.Time{})
		h.Writer.Set(time.Time{})
	}
	if how&(ShutRead|Closed) != 0 {
		h.Reader.Wake()
	}
	if how&(ShutWrite|Closed) != 0 {
		h.Writer.Wake()
	}
	return before&how == 0
}

// CheckOpen gives net.ErrClosed after Close.
func (h *Handle) CheckOpen() error {
	if h.Is(Closed) {
		return net.ErrClosed
	}
	return nil
}

// CheckRead returns what a read fails with, even if bytes have arrived.
func (h *Handle) CheckRead() error {
	switch {
	case h.Is(Closed):
		return net.ErrClosed
	case h.Reader.Expired():
		return os.ErrDeadlineExceeded
	}
	return nil
}

// CheckWrite returns what a write fails with, even if there is room.
func (h *Handle) CheckWrite() error {
	switch {
	case h.Is(Closed):
		return net.ErrClosed
	case h.Writer.Expired():
		return os.ErrDeadlineExceeded
	case h.Is(ShutWrite):
		return ErrBrokenPipe
	}
	return nil
}

// SetReadDeadline sets the deadline of present and future Reads.
func (h *Handle) SetReadDeadline(t time.Time) error { return h.setDeadline(h.Reader.Waiter, t) }

// SetWriteDeadline sets the deadline of present and future Writes.
func (h *Handle) SetWriteDeadline(t time.Time) error { return h.setDeadline(h.Writer.Waiter, t) }

func (h *Handle) setDeadline(waiter *Waiter, t time.Time) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.Is(Closed) {
		return net.ErrClosed
	}
	waiter.Set(t)
	return nil
}
