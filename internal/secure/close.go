package secure

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A milestone is a context that ends when it is reached.
type milestone struct {
	context.Context
	reach context.CancelFunc
}

func newMilestone() (m milestone) {
	m.Context, m.reach = context.WithCancel(context.Background())
	return m
}

// ending is a stream's way from its last byte to the peer's receipt of the EOF. Each
// milestone is also reached when it never can be. Only the carrier gives up on the peer.
type ending struct {
	drained milestone // the carrier needs this process no more for the bytes
	lost    error     // or else why
	sent    milestone // the carrier has the EOF
	ended   milestone // the peer has it
	outcome error     // of the bytes before that EOF
}

func newEnding() ending {
	return ending{drained: newMilestone(), sent: newMilestone(), ended: newMilestone()}
}

// CloseRead makes Read give EOF, and drops whatever the peer sends.
func (s *Stream) CloseRead() error {
	if s.handle.Is(socket.Closed) {
		return net.ErrClosed
	}
	s.handle.Shut(socket.ShutRead)
	return s.wire.carrier.CloseRead()
}

// CloseWrite sends EOF after all that has been written.
func (s *Stream) CloseWrite() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.handle.Is(socket.Closed) {
		return net.ErrClosed
	}
	s.shutWrite()
	return nil
}

// An overdrawer is a carrier that takes a last record and the closing alert although its
// peer is not reading.
type overdrawer interface{ Overdraw() }

// shutWrite needs mu.
func (s *Stream) shutWrite() {
	if !s.handle.Shut(socket.ShutWrite) {
		return
	}
	s.wire.limitWrites(longAgo)
	if windowed, ok := s.wire.carrier.(overdrawer); ok {
		windowed.Overdraw()
	}
	go func() {
		defer s.ended.reach()
		trailer, err := s.sendEOF()
		s.sent.reach()
		if kernel, ok := s.wire.carrier.(tcp); ok && err == nil {
			err = kernel.awaitAcknowledgement(context.Background(), trailer)
		}
		s.outcome = err
	}()
}

// eofSize is close_notify's record, and TCP's FIN.
const eofSize = 24 + 1

// sendEOF returns how many bytes it has added. Their loss is no failure: a peer that has
// read all that it expects may close before they arrive. So it drains before it sends.
func (s *Stream) sendEOF() (trailer int, _ error) {
	s.writerLeft()
	s.lost = s.wire.handOver(context.Background())
	if s.drained.reach(); s.lost != nil {
		return 0, s.lost
	}
	if s.tls.CloseWrite() != nil {
		return 0, nil
	}
	err := s.wire.handOver(context.Background())
	if err == nil {
		err = s.wire.carrier.CloseWrite()
	}
	if errors.Is(err, syscall.ETIMEDOUT) {
		return eofSize, err
	}
	return eofSize, nil
}

// writerLeft waits for a Write that has been woken, and reports whether it has left the
// rest of a record behind.
func (s *Stream) writerLeft() (stalled bool) {
	s.handle.Writer.Lock()
	defer s.handle.Writer.Unlock()
	sending, _ := s.wire.pending()
	return sending != nil
}

// Drain waits until the peer has all that was written, and the EOF if there is one.
func (s *Stream) Drain(ctx context.Context) error {
	if !s.handle.Is(socket.ShutWrite) {
		err := s.wire.handOver(ctx)
		if kernel, ok := s.wire.carrier.(tcp); ok && err == nil {
			err = kernel.awaitAcknowledgement(ctx, 0)
		}
		if !s.handle.Is(socket.ShutWrite) { // or else err may be about the EOF alone
			return err
		}
	}
	select {
	case <-s.ended.Done():
	case <-ctx.Done():
	}
	if s.ended.Err() == nil {
		return ctx.Err()
	}
	return s.outcome
}

// Close wakes Read and Write, and waits for the written bytes as a socket's Close does. If
// bytes from the peer are unread, it gets a reset in place of the EOF.
func (s *Stream) Close() error {
	if !s.markClosed() {
		return net.ErrClosed
	}
	if s.hasUnread() {
		s.wire.reset()
	}
	stalled := s.writerLeft()
	s.mu.Lock()
	s.shutWrite()
	s.mu.Unlock()
	gone := newMilestone()
	go func() {
		defer gone.reach()
		s.linger()
	}()

	carrier := s.wire.carrier
	if _, ok := carrier.(tcp); ok {
		if !stalled {
			carrier.AwaitLayer(s.sent, socket.CloseWait) // and the kernel sends for a process that has exited
		}
		return nil
	}
	if !s.wrote {
		carrier.AwaitLayer(gone, socket.CloseWait)
		return nil
	}
	if !carrier.AwaitLayer(s.drained, socket.PauseLimit) {
		return socket.ErrUnconfirmed
	}
	carrier.AwaitLayer(gone, socket.CloseWait)
	return socket.CloseError(s.lost)
}

// Reset closes the stream, so that the peer reads an error.
func (s *Stream) Reset() {
	s.markClosed()
	s.wire.reset()
}

func (s *Stream) markClosed() (wasOpen bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.handle.Shut(socket.Closed) {
		return false
	}
	s.wire.limitWrites(longAgo)
	_ = s.wire.carrier.SetReadDeadline(longAgo)
	return true
}

// hasUnread also takes a close_notify off the carrier, which would reset for it.
func (s *Stream) hasUnread() bool {
	s.handle.Reader.Lock()
	defer s.handle.Reader.Unlock()
	_ = s.wire.carrier.SetReadDeadline(time.Time{})
	if s.handle.Is(socket.ShutRead) {
		return false
	}
	s.wire.nonblocking = true
	defer func() { s.wire.nonblocking = false }()
	return len(s.held) > 0 && !s.peeking || s.readByte()
}

func (s *Stream) readByte() bool {
	n, _ := s.tls.Read(make([]byte, 1))
	return n > 0
}

// linger keeps the carrier open until the peer has everything. A closed one would take
// the peer's close_notify for data, and answer with a reset that drops what is unsent.
func (s *Stream) linger() {
	defer s.wire.hangUp()
	go func() {
		if !s.handle.Is(socket.ShutRead) && s.readByte() {
			s.wire.reset()
		}
	}()
	<-s.ended.Done()
}
