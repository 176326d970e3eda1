package socket

import (
	"context"
	"time"
)

// How long Close waits for a peer that makes no progress.
const (
	// CloseWait is for the goodbye alone. After it the protocol is told to expedite.
	CloseWait = 250 * time.Millisecond
	// PauseLimit is for written bytes. It outlasts a process that is throttled or swapped
	// out, and one run of a device's retries.
	PauseLimit = 5 * time.Second
)

// Advanced says that the peer has acknowledged more, which earns it more time. It needs the lock.
func (s *Socket) Advanced() {
	s.advances++
	s.Heard()
	s.WakeAwaiters()
}

// awaitPeer is Await, but reports false once the peer has made no progress for the limit.
func (s *Socket) awaitPeer(ctx context.Context, limit time.Duration, done func() bool) bool {
	var advanced, expedited time.Time
	for ctx.Err() == nil && !done() {
		if advanced.IsZero() {
			advanced = time.Now()
		}
		since, next := s.pausedSince(advanced), limit
		switch paused := time.Since(since); {
		case paused < CloseWait:
			next = CloseWait
		case !since.Equal(expedited):
			if expedited = since; s.protocol.Expedite() {
				s.Heard()
				advanced = time.Now()
			}
			s.protocol.Progress()
			continue
		case paused >= limit:
			return false
		}
		bounded, cancel := context.WithDeadline(ctx, since.Add(next))
		before := s.advances
		_ = s.Await(bounded, func() bool { return s.advances != before || done() })
		if cancel(); s.advances != before {
			advanced = time.Now()
		}
	}
	return true
}

// pausedSince lets Closes that come one after another sit out the same pause together.
func (s *Socket) pausedSince(advanced time.Time) time.Time {
	if since := s.protocol.StalledSince(); !since.IsZero() {
		return since // the program is not reading, which says nothing of other connections
	}
	if since := s.peer.wait(); since.Before(advanced) {
		return since
	}
	return advanced
}

// AwaitLayer is the wait of Close for a layer above, such as TLS, which writes its last bytes
// and calls Drain on a goroutine of its own. It reports whether the layer was done before
// the peer had paused for the limit.
func (s *Socket) AwaitLayer(done context.Context, limit time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	drained := func() bool {
		goal := s.protocol.Confirm()
		s.protocol.Progress()
		known, _ := s.delivered(goal)
		return known
	}
	for done.Err() == nil && s.awaitPeer(done, limit, drained) {
		// It is the layer's turn, and the peer is not to blame for the time that takes.
		bounded, cancel := context.WithTimeout(done, PauseLimit)
		err := s.Await(bounded, func() bool { return !drained() })
		if cancel(); err != nil {
			break
		}
	}
	return done.Err() != nil
}
