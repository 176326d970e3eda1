package socket

import (
	"context"
	"net"
)

// CloseRead makes Read give EOF, and drops whatever the peer has sent or sends.
func (s *Socket) CloseRead() error {
	s.mu.Lock()
	defer s.ProgressAndUnlock()
	if s.Is(Closed) {
		return net.ErrClosed
	}
	s.Shut(ShutRead)
	s.protocol.Discard()
	return nil
}

// CloseWrite sends EOF after all that has been written.
func (s *Socket) CloseWrite() error {
	s.mu.Lock()
	defer s.ProgressAndUnlock()
	if s.Is(Closed) {
		return net.ErrClosed
	}
	s.Shut(ShutWrite)
	return s.Err()
}

// Close wakes Read and Write, and returns when the written bytes would outlive the process.
// It gives an error if the connection fails first, or the peer pauses for PauseLimit; after
// a pause, delivery goes on in the background. If bytes from the peer are unread, it gets a
// reset in place of the EOF, where the protocol has one.
func (s *Socket) Close() error {
	s.protocol.Poll() // what the peer has seen acknowledged counts as unread
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Is(Closed) {
		return net.ErrClosed
	}
	s.BeginClose()
	end := s.protocol.Confirm()
	s.protocol.Progress()

	var lost error
	safe := func() (known bool) {
		known, lost = s.delivered(Mark{Position: end.Position})
		return known
	}
	if !s.awaitPeer(context.Background(), PauseLimit, safe) {
		return ErrUnconfirmed
	}
	s.awaitPeer(context.Background(), CloseWait, func() bool {
		drained, _ := s.delivered(end)
		return s.protocol.Settled(drained)
	})
	return CloseError(lost)
}

// Reset closes the socket, so that the peer reads an error.
func (s *Socket) Reset() {
	s.mu.Lock()
	defer s.ProgressAndUnlock()
	s.Abort()
	s.BeginClose()
}

// BeginClose is Close without the wait. It needs the lock.
func (s *Socket) BeginClose() {
	s.Shut(Closed | ShutWrite)
	s.protocol.OnClose()
	if s.state == Established {
		s.state = Closing
	}
	s.WakeAwaiters()
}
