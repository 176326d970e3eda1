package qpstream

import (
	"cmp"
	"context"
	"errors"

	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

var errCannotProbe = errors.New("the connection has no room for a probe")

// Probe finds out whether a message of this size gets to the peer's device. It
// writes into the free part of the peer's window and announces nothing, so the
// peer's program, be it C, sees no byte. Whatever is written later lands on top.
// It returns the size that it tried, which is less if the buffers are.
func (s *Stream) Probe(ctx context.Context, size int) (tried int, err error) {
	s.Lock()
	defer s.Unlock()
	size = min(size, int(min(s.out.credits.Peek().Length, uint32(len(s.out.ring.bytes)))))
	return size, s.probe(ctx, size)
}

// fullPacket is the largest MTU. No ring is smaller, nor a whole window of this library's.
const fullPacket = 4096

// Prove is Probe with a packet of the full size, which runs on into the window's second half.
// Nothing may have been written. It must not have the lock.
func (r Raw) Prove(ctx context.Context) error {
	r.s.Lock()
	defer r.s.Unlock()
	return r.s.probe(ctx, fullPacket)
}

func (s *Stream) probe(ctx context.Context, size int) error {
	if s.Writable() != nil || !s.CanSend() {
		return s.whyEnded()
	}
	out := &s.out
	if !out.queue.hasRoom() || size == 0 {
		return errCannotProbe
	}
	out.add(verbs.SendRequest{Op: verbs.OpWrite, Flags: verbs.Signaled, Remote: remoteOf(out.credits.Peek())}, out.ring.segment(0, size))
	s.progress()
	err := s.Await(ctx, func() bool { return !out.queue.signalPending() || s.State() == socket.Released })
	if err == nil && out.queue.signalPending() {
		err = s.whyEnded()
	}
	return err
}

// whyEnded puts a failure first, because a trunk closes the carrier that has failed.
func (s *Stream) whyEnded() error { return cmp.Or(s.StopCause(), s.Writable(), socket.ErrBrokenPipe) }
