package socket

// A Status is what ss would show of a connection that the program has not closed.
type Status struct {
	// ReadEnded says that the peer sends no more, and WriteEnded that this end does not.
	// A failure ends both.
	ReadEnded, WriteEnded bool
	// Unread counts the bytes that wait for Read.
	Unread int
}

// Status takes a snapshot.
func (s *Socket) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	failed := s.err != nil
	return Status{ReadEnded: failed || s.peerEOF, WriteEnded: failed || s.Is(ShutWrite), Unread: s.protocol.Buffered()}
}
