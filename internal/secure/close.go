package secure

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"
)

const (
	// closeWait is how long Close waits for delivery, as the carriers' own do.
	closeWait = 250 * time.Millisecond
	// lingerLimit is how long the background does, before it leaves that to the carrier.
	lingerLimit = 5 * time.Minute
)

// CloseRead makes Read give EOF, and drops whatever the peer sends.
func (s *Stream) CloseRead() error {
	if s.closed.Load() {
		return net.ErrClosed
	}
	s.readShut.Store(true)
	return s.wire.carrier.CloseRead()
}

// CloseWrite sends EOF after all that has been written.
func (s *Stream) CloseWrite() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return net.ErrClosed
	}
	s.shutWrite()
	return nil
}

// shutWrite needs mu.
func (s *Stream) shutWrite() {
	if !s.writeShut.Swap(true) {
		s.wire.limitWrites(longAgo)
		s.writer.Wake()
		go s.sendEOF()
	}
}

// sendEOF drains before close_notify too. A peer that has read all that it expects may
// close before that arrives, and the carrier would count it as lost data.
func (s *Stream) sendEOF() {
	defer close(s.ended)
	s.writeMu.Lock()   // a writer may be in its last record
	s.writeMu.Unlock() //nolint:staticcheck // and nobody starts another
	if s.outcome = s.wire.drain(context.Background()); s.outcome != nil {
		return
	}
	err := s.tls.CloseWrite()
	if err == nil {
		err = s.wire.drain(context.Background())
	}
	if err == nil {
		err = s.wire.carrier.CloseWrite()
	}
	if errors.Is(err, syscall.ETIMEDOUT) {
		s.outcome = err
	}
}

// Drain waits until the peer has all that was written, and the EOF if there is one.
func (s *Stream) Drain(ctx context.Context) error {
	if !s.writeShut.Load() {
		return s.wire.drain(ctx)
	}
	select {
	case <-s.ended:
		return s.outcome
	default:
	}
	select {
	case <-s.ended:
		return s.outcome
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close wakes Read and Write. Written bytes are still delivered: Close waits briefly
// for that, and then leaves it to the background. If bytes from the peer are unread,
// it gets a reset in place of the EOF.
func (s *Stream) Close() error {
	if !s.markClosed() {
		return net.ErrClosed
	}
	if s.hasUnread() {
		s.wire.reset()
		return nil
	}
	s.mu.Lock()
	s.shutWrite()
	s.mu.Unlock()
	mayExit := make(chan struct{})
	go s.linger(mayExit)
	select {
	case <-mayExit:
	case <-time.After(closeWait):
	}
	return nil
}

// Reset closes the stream, so that the peer reads an error.
func (s *Stream) Reset() {
	s.markClosed()
	s.wire.reset()
}

func (s *Stream) markClosed() (wasOpen bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Swap(true) {
		return false
	}
	s.reader.Set(time.Time{})
	s.writer.Set(time.Time{})
	s.writer.Wake()
	s.wire.limitWrites(longAgo)
	_ = s.wire.carrier.SetReadDeadline(longAgo)
	return true
}

// hasUnread also takes a close_notify off the carrier, which would reset for it.
func (s *Stream) hasUnread() bool {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	_ = s.wire.carrier.SetReadDeadline(time.Time{})
	if s.readShut.Load() {
		return false
	}
	s.wire.peeking = true
	defer func() { s.wire.peeking = false }()
	return len(s.held) > 0 && !s.lent || s.readByte()
}

func (s *Stream) readByte() bool {
	n, _ := s.tls.Read(make([]byte, 1))
	return n > 0
}

// linger keeps the carrier open until the peer has everything. A closed one would take
// the peer's close_notify for data, and answer with a reset that drops what is unsent.
func (s *Stream) linger(mayExit chan<- struct{}) {
	ctx, cancel := context.WithTimeout(context.Background(), lingerLimit)
	defer cancel()
	go func() {
		if !s.readShut.Load() && s.readByte() {
			s.wire.reset()
		}
	}()
	_ = s.Drain(ctx)
	if socket, ok := s.wire.carrier.(tcp); ok {
		close(mayExit)
		socket.awaitAcknowledgement(ctx)
	} else {
		defer close(mayExit)
	}
	s.wire.hangUp()
}
