package secure

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

var errLingered = os.NewSyscallError("write", syscall.ETIMEDOUT)

// ending is a stream's way from its last byte to the peer's receipt of the EOF.
type ending struct {
	// patience ends when the stream has lingered in vain.
	patience context.Context
	giveUp   context.CancelCauseFunc
	sent     chan struct{} // closed once the carrier has the EOF, or never will
	ended    chan struct{} // likewise for the peer
	outcome  error         // of the bytes before that EOF
}

func newEnding() ending {
	e := ending{sent: make(chan struct{}), ended: make(chan struct{})}
	e.patience, e.giveUp = context.WithCancelCause(context.Background())
	return e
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
		defer close(s.ended)
		trailer, err := s.sendEOF()
		close(s.sent)
		if kernel, ok := s.wire.carrier.(tcp); ok && err == nil {
			err = kernel.awaitAcknowledgement(s.patience, trailer)
		}
		if err != nil {
			s.outcome = cmp.Or(context.Cause(s.patience), err)
		}
	}()
}

// eofSize is close_notify's record, and TCP's FIN.
const eofSize = 24 + 1

// sendEOF returns how many bytes it has added. Their loss is no failure: a peer that has
// read all that it expects may close before they arrive. So it drains before it sends.
func (s *Stream) sendEOF() (trailer int, _ error) {
	s.writerLeft()
	if err := s.wire.handOver(s.patience); err != nil {
		return 0, err
	}
	if s.tls.CloseWrite() != nil {
		return 0, nil
	}
	err := s.wire.handOver(s.patience)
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
	stalled := s.writerLeft()
	s.mu.Lock()
	s.shutWrite()
	s.mu.Unlock()
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		s.linger()
	}()

	if kernel, ok := s.wire.carrier.(tcp); !ok {
		s.wire.carrier.AwaitBriefly(gone)
	} else if !stalled {
		kernel.AwaitBriefly(s.sent) // and the kernel sends for a process that has exited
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
	for confirmed, since := s.wire.carrier.Confirmed(), time.Now(); time.Since(since) < socket.LingerLimit; {
		select {
		case <-s.ended:
			return
		case <-time.After(socket.LingerLimit / 12):
		}
		if now := s.wire.carrier.Confirmed(); now != confirmed {
			confirmed, since = now, time.Now()
		}
	}
	s.giveUp(errLingered)
}
