package qpstream

import "time"

// These are for a layer above, such as TLS, that has to close as a stream does.

// Unread reports whether Read would give bytes at once. Those that the device has
// acknowledged count.
func (s *Stream) Unread() bool {
	s.seat.queue.drain()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unread() > 0
}

// Confirmed returns how many bytes the peer is known to have.
func (s *Stream) Confirmed() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return uint64(s.sends.confirmed.position)
}

// AwaitBriefly waits for done as Close waits for the peer.
func (s *Stream) AwaitBriefly(done <-chan struct{}) {
	if s.seat.peer.unresponsive.Load() {
		return
	}
	select {
	case <-done:
	case <-time.After(closeWait):
		s.seat.peer.unresponsive.Store(true)
	}
}
