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
	if err := s.Writable(); err != nil || !s.CanSend() {
		return 0, cmp.Or(err, socket.ErrBrokenPipe)
	}
	out, window := &s.out, s.out.credits.Peek()
	size = min(size, int(min(window.Length, uint32(len(out.ring.bytes)))))
	if !out.queue.hasRoom() || size == 0 {
		return 0, errCannotProbe
	}
	out.add(verbs.SendRequest{Op: verbs.OpWrite, Flags: verbs.Signaled, Remote: remoteOf(window)}, out.ring.segment(0, size))
	s.progress()
	err = s.Await(ctx, func() bool { return !out.queue.signalPending() || s.State() == socket.Released })
	if err == nil && out.queue.signalPending() {
		err = cmp.Or(s.Writable(), socket.ErrBrokenPipe)
	}
	return size, err
}
