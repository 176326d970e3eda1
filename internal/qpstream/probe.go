package qpstream

import (
	"context"
	"errors"

	"github.com/rdmaconn/rdmaconn/verbs"
)

var errCannotProbe = errors.New("the connection has no room for a probe")

// Probe finds out whether a message of this size gets to the peer's device. It
// writes into the free part of the peer's window and announces nothing, so the
// peer's program, be it C, sees no byte. Nothing may have been written before.
// It returns the size that it tried, which is less if the buffers are.
func (s *Stream) Probe(ctx context.Context, size int) (tried int, err error) {
	s.seat.queue.rely()
	defer s.seat.queue.stopRelying()

	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.whyNotProbed(); err != nil {
		return 0, err
	}
	window := s.sender.Peek()
	size = min(size, int(min(window.Length, uint32(len(s.ring.bytes)))))
	if s.written > 0 || !s.sends.hasRoom() || size == 0 {
		return 0, errCannotProbe
	}
	s.queue(verbs.SendRequest{Op: verbs.OpWrite, Flags: verbs.Signaled, Remote: remoteOf(window)}, s.ring.region.Segment(s.ring.offset(0), size))
	s.flush()
	for s.sends.signalPending() {
		if s.released {
			return size, s.whyNotProbed()
		}
		if err := s.awaitProgress(ctx); err != nil {
			return size, err
		}
	}
	return size, nil
}

func (s *Stream) whyNotProbed() error {
	if err := s.whyNotWritable(); err != nil || !s.silent && !s.stopping && !s.peerGone {
		return err
	}
	return errBrokenPipe
}
