package stream

import "context"

// Drain waits until the peer's device has acknowledged all that was written
// before the call, and the EOF if there is one. It also works after Close.
func (s *Stream) Drain(ctx context.Context) error {
	s.seat.queue.rely()
	defer s.seat.queue.stopRelying()

	s.mu.Lock()
	goal := mark{position: s.written, ended: s.writeShut}
	s.confirmUpTo, s.urgent = s.written, s.written
	s.pump()
	for {
		done, err := s.reached(goal)
		if done {
			s.mu.Unlock()
			return err
		}
		if s.progress == nil {
			s.progress = make(chan struct{})
		}
		progress := s.progress
		s.mu.Unlock()

		select {
		case <-progress:
		case <-ctx.Done():
			return ctx.Err()
		}
		s.mu.Lock()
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
