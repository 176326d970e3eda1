package qpstream

import "context"

// Drain waits until the peer's device has acknowledged all that was written
// before the call, and the EOF if there is one. It also works after Close.
func (s *Stream) Drain(ctx context.Context) error {
	s.seat.queue.rely()
	defer s.seat.queue.stopRelying()

	s.mu.Lock()
	defer s.mu.Unlock()
	goal := mark{position: s.written, ended: s.writeShut}
	s.confirmUpTo, s.urgent = s.written, s.written
	s.pump()
	for {
		if done, err := s.reached(goal); done {
			return err
		}
		if err := s.awaitProgress(ctx); err != nil {
			return err
		}
	}
}

// awaitProgress lets go of mu until a send has completed or the stream is released.
func (s *Stream) awaitProgress(ctx context.Context) error {
	if s.progress == nil {
		s.progress = make(chan struct{})
	}
	progress := s.progress
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-progress:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Stream) reached(goal mark) (done bool, err error) {
	confirmed := s.sends.confirmed
	switch {
	case s.bytesLost:
		return true, errBrokenPipe
	case confirmed.position >= goal.position && (confirmed.ended || !goal.ended):
		return true, nil
	case s.err != nil && (s.peerGone || s.released):
		return true, s.err
	case s.peerGone && s.extended && s.placed == s.written && confirmed.position < s.placed:
		// A goodbye counts only messages, and none follows these bytes.
		return s.released || s.sends.signalledUpTo() < s.placed, errBrokenPipe
	case s.peerGone:
		return true, nil // it closed in good order
	case s.released:
		return true, errBrokenPipe
	}
	return false, nil
}

func (s *Stream) announceProgress() {
	if s.progress != nil {
		close(s.progress)
		s.progress = nil
	}
}
