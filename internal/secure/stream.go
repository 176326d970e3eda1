package secure

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/deadline"
)

// maxRecord is the most that one of TLS's records holds.
const maxRecord = 16 << 10

var (
	errTruncated = os.NewSyscallError("read", syscall.ECONNRESET)
	errBorrowed  = errors.New("the bytes to be read are lent to a ReadInPlace that has not returned")
)

// A Stream is TLS on a carrier. Its errors are bare causes too.
type Stream struct {
	wire *wire
	tls  *tls.Conn
	// ours says that the peer is this library, which always ends with close_notify.
	ours bool

	readMu sync.Mutex // held for a whole call, but not while the bytes are lent
	held   []byte     // decrypted for ReadInPlace, and not consumed
	buffer []byte
	lent   bool

	writeMu sync.Mutex

	// mu orders the setting of a deadline with the closes, which wake calls by one.
	mu                          sync.Mutex
	reader, writer              *deadline.Waiter
	closed, readShut, writeShut atomic.Bool

	ending
}

func newStream(w *wire, conn *tls.Conn, ours bool) *Stream {
	return &Stream{
		wire: w, tls: conn, ours: ours,
		reader: deadline.NewWaiter(), writer: deadline.NewWaiter(), ending: newEnding(),
	}
}

// Read gives bytes or an error, never both.
func (s *Stream) Read(p []byte) (int, error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	if len(p) == 0 && !s.closed.Load() {
		return 0, nil
	}
	if err := s.whyNotReadable(); err != nil {
		return 0, err
	}
	if len(s.held) == 0 {
		return s.decrypt(p)
	}
	n := copy(p, s.held)
	s.held = s.held[n:]
	return n, nil
}

func (s *Stream) whyNotReadable() error {
	switch {
	case s.closed.Load():
		return net.ErrClosed
	case s.reader.Expired():
		return os.ErrDeadlineExceeded
	case s.lent:
		return errBorrowed
	case s.readShut.Load():
		return io.EOF
	}
	return nil
}

func (s *Stream) decrypt(p []byte) (int, error) {
	n, err := s.tls.Read(p)
	switch {
	case n > 0:
		return n, nil // crypto/tls keeps an error that lasts
	case s.closed.Load():
		return 0, net.ErrClosed
	case s.readShut.Load():
		return 0, io.EOF
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF) && s.wire.sawEOF && s.ours:
		return 0, errTruncated // anybody on the path can forge the carrier's EOF
	}
	return 0, err
}

// ReadInPlace lends use the next bytes, and consumes as many as it returns.
func (s *Stream) ReadInPlace(use func([]byte) int) (consumed int, err error) {
	arrived, err := s.lend()
	if err != nil {
		return 0, err
	}
	defer func() { // after a panic too
		s.readMu.Lock()
		defer s.readMu.Unlock()
		if consumed < 0 || consumed > len(arrived) {
			consumed, err = 0, fmt.Errorf("a count of %d is outside the %d bytes that were lent", consumed, len(arrived))
		}
		s.held, s.lent = s.held[consumed:], false
	}()
	return use(arrived), nil
}

func (s *Stream) lend() ([]byte, error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	if err := s.whyNotReadable(); err != nil {
		return nil, err
	}
	if len(s.held) == 0 {
		if s.buffer == nil {
			s.buffer = make([]byte, maxRecord)
		}
		n, err := s.decrypt(s.buffer)
		if err != nil {
			return nil, err
		}
		s.held = s.buffer[:n:n]
	}
	s.lent = true
	return s.held, nil
}

// Write counts a record as taken once it is encrypted. The wire then sees to it.
func (s *Stream) Write(p []byte) (int, error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	return s.write(p)
}

// WriteBuffers is one Write of all the buffers, one after another.
func (s *Stream) WriteBuffers(buffers [][]byte) (total int64, err error) {
	length := 0
	for _, buffer := range buffers {
		length += len(buffer)
	}
	if length <= maxRecord {
		buffers = [][]byte{bytes.Join(buffers, nil)}
	}
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	for i := 0; i < len(buffers) && err == nil; i++ {
		var n int
		n, err = s.write(buffers[i])
		total += int64(n)
	}
	return total, err
}

func (s *Stream) write(p []byte) (total int, err error) {
	for {
		if err := s.awaitWritable(); err != nil {
			return total, err
		}
		n, err := s.tls.Write(p[total:min(len(p), total+maxRecord)])
		if total += n; err != nil || total == len(p) {
			return total, err
		}
	}
}

func (s *Stream) awaitWritable() error {
	for {
		sending, err := s.wire.backlog()
		switch {
		case s.closed.Load():
			return net.ErrClosed
		case s.writer.Expired():
			return os.ErrDeadlineExceeded
		case s.writeShut.Load():
			return errBrokenPipe
		case sending == nil:
			return err
		}
		select {
		case <-sending:
		case <-s.writer.Woken():
		}
	}
}

// SetReadDeadline sets the deadline of present and future Reads.
func (s *Stream) SetReadDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return net.ErrClosed
	}
	s.reader.Set(t)
	return s.wire.carrier.SetReadDeadline(t)
}

// SetWriteDeadline sets the deadline of present and future Writes.
func (s *Stream) SetWriteDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return net.ErrClosed
	}
	s.writer.Set(t)
	if !s.writeShut.Load() {
		s.wire.limitWrites(t)
	}
	return nil
}

// LocalAddr returns the carrier's.
func (s *Stream) LocalAddr() netip.AddrPort { return s.wire.carrier.LocalAddr() }

// RemoteAddr returns the carrier's.
func (s *Stream) RemoteAddr() netip.AddrPort { return s.wire.carrier.RemoteAddr() }
