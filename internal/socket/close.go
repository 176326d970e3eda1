package socket

import (
	"context"
	"net"
	"time"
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

// Close wakes Read and Write. Written bytes are still delivered: Close waits briefly for
// that, and the connection goes on in the background. If bytes from the peer are unread,
// it gets a reset in place of the EOF, where the protocol has one.
func (s *Socket) Close() error {
	s.protocol.Poll() // what the peer has seen acknowledged counts as unread
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Is(Closed) {
		return net.ErrClosed
	}
	s.close()
	end := s.protocol.Confirm()
	s.protocol.Progress()

	settled := func() bool {
		drained, _ := s.delivered(end)
		return s.protocol.Settled(drained)
	}
	if !settled() && s.peer.responsive() {
		ctx, cancel := context.WithTimeout(context.Background(), CloseWait)
		defer cancel()
		if s.Await(ctx, settled) != nil {
			s.timedOut()
		}
	}
	return nil
}

// Reset closes the socket, so that the peer reads an error.
func (s *Socket) Reset() {
	s.mu.Lock()
	defer s.ProgressAndUnlock()
	s.Abort()
	s.close()
}

func (s *Socket) close() {
	s.Shut(Closed | ShutWrite)
	s.protocol.OnClose()
	if s.state == Established {
		s.state = Closing
		s.Linger(LingerLimit)
	}
	s.WakeAwaiters()
}

// AwaitBriefly waits for done as Close waits for the peer. It is for a layer above, such
// as TLS, that has a goodbye of its own.
func (s *Socket) AwaitBriefly(done <-chan struct{}) {
	s.mu.Lock()
	responsive := s.peer.responsive()
	s.mu.Unlock()
	if !responsive {
		return
	}
	select {
	case <-done:
	case <-time.After(CloseWait):
		s.mu.Lock()
		defer s.mu.Unlock()
		s.timedOut()
	}
}

func (s *Socket) timedOut() {
	if s.state != Released {
		s.peer.timedOut()
	}
}
