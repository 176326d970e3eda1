package stream

// Unread reports whether Read would give bytes at once. Those that the device has
// acknowledged count.
func (s *Stream) Unread() bool {
	s.seat.queue.drain()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unread() > 0
}
