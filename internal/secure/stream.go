package secure

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// maxRecord is the most that one of TLS's records holds.
const maxRecord = 16 << 10

var errTruncated = os.NewSyscallError("read", syscall.ECONNRESET)

// A Stream is TLS on a carrier. It is a layer and no socket.Protocol, since crypto/tls
// blocks in the carrier. Its errors are bare causes too.
type Stream struct {
	handle socket.Handle
	wire   *wire
	tls    *tls.Conn
	// ours says that the peer is this library, which always ends with close_notify.
	ours bool

	// The lock of the handle's Reader guards these. It is not held during a peek.
	held    []byte // decrypted for ReadInPlace, and not consumed
	buffer  []byte
	peeking bool

	// wrote says that there is more to vouch for than the handshake. It is the Writer's.
	wrote bool

	// mu orders the setting of a deadline with the closes, which wake calls by one.
	mu sync.Mutex

	ending
}

func newStream(w *wire, conn *tls.Conn, ours bool) *Stream {
	return &Stream{handle: socket.NewHandle(), wire: w, tls: conn, ours: ours, ending: newEnding()}
}

// Read gives bytes or an error, never both.
func (s *Stream) Read(p []byte) (int, error) {
	s.handle.Reader.Lock()
	defer s.handle.Reader.Unlock()
	if len(p) == 0 && !s.handle.Is(socket.Closed) {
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
	switch err := s.handle.CheckRead(); {
	case err != nil:
		return err
	case s.peeking:
		return socket.ErrPeeking
	case s.handle.Is(socket.ShutRead):
		return io.EOF
	}
	return nil
}

func (s *Stream) decrypt(p []byte) (int, error) {
	n, err := s.tls.Read(p)
	switch {
	case n > 0:
		return n, nil // crypto/tls keeps an error that lasts
	case s.handle.Is(socket.Closed):
		return 0, net.ErrClosed
	case s.handle.Is(socket.ShutRead):
		return 0, io.EOF
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF) && s.wire.sawEOF && s.ours:
		return 0, errTruncated // anybody on the path can forge the carrier's EOF
	}
	return 0, err
}

// ReadInPlace shows use the next bytes, and consumes as many as it returns.
func (s *Stream) ReadInPlace(use func([]byte) int) (consumed int, err error) {
	arrived, err := s.peek()
	if err != nil {
		return 0, err
	}
	defer func() { // after a panic too
		s.handle.Reader.Lock()
		defer s.handle.Reader.Unlock()
		if err = socket.CheckCount(consumed, arrived); err != nil {
			consumed = 0
		}
		s.held, s.peeking = s.held[consumed:], false
	}()
	return use(arrived), nil
}

func (s *Stream) peek() ([]byte, error) {
	s.handle.Reader.Lock()
	defer s.handle.Reader.Unlock()
	if err := s.whyNotReadable(); err != nil {
		return nil, err
	}
	if err := s.hold(); err != nil {
		return nil, err
	}
	s.peeking = true
	return s.held, nil
}

// hold waits until some bytes are decrypted.
func (s *Stream) hold() error {
	if len(s.held) > 0 {
		return nil
	}
	if s.buffer == nil {
		s.buffer = make([]byte, maxRecord)
	}
	n, err := s.decrypt(s.buffer)
	s.held = s.buffer[:n:n]
	return err
}

// Readable reports whether Read would return at once. Records that hold no bytes do not count.
func (s *Stream) Readable() bool {
	s.handle.Reader.Lock()
	defer s.handle.Reader.Unlock()
	if s.whyNotReadable() != nil {
		return true // after Close the wire is linger's, which reads it with no lock
	}
	s.wire.nonblocking = true
	defer func() { s.wire.nonblocking = false }()
	return !errors.Is(s.hold(), os.ErrDeadlineExceeded)
}

// Lend is ReadInPlace for a raw read. As on a socket, Read and Close wait until use has returned.
func (s *Stream) Lend(use func([]byte) int) error {
	s.handle.Reader.Lock()
	defer s.handle.Reader.Unlock()
	if err := s.whyNotReadable(); err != nil {
		return err
	}
	if err := s.hold(); err != nil {
		return err
	}
	taken := use(s.held)
	s.held = s.held[taken:]
	return nil
}

// Write counts a record as taken once it is encrypted. The wire then sees to it.
func (s *Stream) Write(p []byte) (int, error) {
	s.handle.Writer.Lock()
	defer s.handle.Writer.Unlock()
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
	s.handle.Writer.Lock()
	defer s.handle.Writer.Unlock()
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
		s.wrote = s.wrote || n > 0
		if total += n; err != nil || total == len(p) {
			return total, err
		}
	}
}

func (s *Stream) awaitWritable() error {
	for {
		sending, err := s.wire.pending()
		if refused := s.handle.CheckWrite(); refused != nil || sending == nil {
			return cmp.Or(refused, err)
		}
		select {
		case <-sending:
		case <-s.handle.Writer.Woken():
		}
	}
}

// SetReadDeadline sets the deadline of present and future Reads.
func (s *Stream) SetReadDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.handle.SetReadDeadline(t); err != nil {
		return err
	}
	return s.wire.carrier.SetReadDeadline(t)
}

// SetWriteDeadline sets the deadline of present and future Writes.
func (s *Stream) SetWriteDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.handle.SetWriteDeadline(t)
	if err == nil && !s.handle.Is(socket.ShutWrite) {
		s.wire.limitWrites(t)
	}
	return err
}

// LocalAddr returns the carrier's.
func (s *Stream) LocalAddr() netip.AddrPort { return s.wire.carrier.LocalAddr() }

// RemoteAddr returns the carrier's.
func (s *Stream) RemoteAddr() netip.AddrPort { return s.wire.carrier.RemoteAddr() }
