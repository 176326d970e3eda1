package socket

import (
	"cmp"
	"context"
)

// Drain waits until the peer has acknowledged all that was written before the call, and
// the EOF if there is one. It also works after Close.
func (s *Socket) Drain(ctx context.Context) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	goal := s.protocol.Confirm()
	s.protocol.Progress()
	s.WakeAwaiters() // for AwaitLayer
	if ended := s.Await(ctx, func() (known bool) {
		known, err = s.delivered(goal)
		return known
	}); ended != nil {
		return ended
	}
	return err
}

func (s *Socket) delivered(goal Mark) (known bool, _ error) {
	if s.lost {
		return true, ErrBrokenPipe
	}
	if known, err := s.protocol.Delivered(goal); known {
		return true, err
	}
	if s.state == Released || s.goodbye == reset {
		return true, cmp.Or(s.err, ErrBrokenPipe)
	}
	return false, nil
}

// Await needs the lock, and lets go of it until done or the end of the context. It asks
// again after each WakeAwaiters.
func (s *Socket) Await(ctx context.Context, done func() bool) error {
	if done() {
		return nil
	}
	s.protocol.Subscribe()
	defer s.protocol.Unsubscribe()
	for ctx.Err() == nil {
		if s.news == nil {
			s.news = make(chan struct{})
		}
		news := s.news
		s.mu.Unlock()
		select {
		case <-news:
		case <-ctx.Done():
		}
		if s.mu.Lock(); done() {
			return nil
		}
	}
	return ctx.Err()
}

// WakeAwaiters has those in Await ask again. It needs the lock.
func (s *Socket) WakeAwaiters() {
	if s.news != nil {
		close(s.news)
		s.news = nil
	}
}
