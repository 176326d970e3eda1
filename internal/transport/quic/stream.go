// Package quic makes a QUIC connection behave as a TCP socket does.
//
// A bare QUIC stream cannot: it buffers no writes, never says what was
// delivered, and forgets what has arrived when its connection ends. So each end
// keeps buffers of its own, and two goroutines move frames between those and
// the one QUIC stream. Write takes only what the peer has promised room for.
// The frames therefore never wait for an application, and nor does a goodbye.
package quic

import (
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/rdmaconn/rdmaconn/internal/deadline"
)

// A Stream is one connection. Its errors are bare causes, with no operation or address.
type Stream struct {
	link
	peerWindow uint64
	hangingUp  sync.Once

	readMu, writeMu sync.Mutex // held for a whole call
	reader, writer  *deadline.Waiter
	sender          *deadline.Waiter

	mu       sync.Mutex
	incoming buffer
	outgoing buffer
	written  uint64 // bytes that Write has taken
	ours     status
	reported status // ours, as last sent
	theirs   status
	due      due
	life
	watch
}

// A link is a QUIC connection on which the preambles have been exchanged.
type link struct {
	conn          *quic.Conn
	frames        *quic.Stream
	local, remote netip.AddrPort
	peer          peerID
	release       func() // gives up the socket
}

func start(l link, peerWindow uint64, keepAlive time.Duration) *Stream {
	s := &Stream{
		link: l, peerWindow: min(peerWindow, window),
		reader: deadline.NewWaiter(), writer: deadline.NewWaiter(), sender: deadline.NewWaiter(),
	}
	s.startWatch(keepAlive)
	go s.send()
	go func() { s.hangUp(s.receive()) }()
	return s
}

// LocalAddr returns the address that the stream started with.
func (s *Stream) LocalAddr() netip.AddrPort { return s.local }

// RemoteAddr returns the address that the peer started with.
func (s *Stream) RemoteAddr() netip.AddrPort { return s.remote }

// Read gives bytes or an error, never both.
func (s *Stream) Read(p []byte) (int, error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		switch {
		case s.closed:
			return 0, net.ErrClosed
		case len(p) == 0:
			return 0, nil
		case s.reader.Expired():
			return 0, os.ErrDeadlineExceeded
		case s.incoming.length > 0:
			n := s.incoming.read(p)
			s.free(n)
			return n, nil
		case s.peerEOF || s.readShut:
			return 0, io.EOF
		case s.err != nil:
			return 0, s.err
		}
		s.sleep(s.reader)
	}
}

// free gives the peer room, in steps that are worth a packet.
func (s *Stream) free(n int) {
	s.ours.freed += uint64(n)
	if s.ours.freed-s.reported.freed >= window/4 {
		s.due.status = true
		s.sender.Wake()
	}
}

// Write returns when all of p is buffered. On an error, the count is exact.
func (s *Stream) Write(p []byte) (total int, err error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		switch {
		case s.closed:
			return total, net.ErrClosed
		case s.writer.Expired():
			return total, os.ErrDeadlineExceeded
		case s.writeShut:
			return total, errBrokenPipe
		case s.err != nil:
			return total, s.err
		case s.peerGone && (s.wroteInVain || total > 0 || len(p) > window):
			return total, errBrokenPipe
		case s.peerGone:
			// TCP learns only from the answer to this one, and TLS's Close counts on that.
			s.wroteInVain = len(p) > 0
			s.written += uint64(len(p))
			return len(p), nil
		}
		if n := min(len(p)-total, int(s.theirs.freed+s.peerWindow-s.written)); n > 0 {
			s.outgoing.write(p[total : total+n])
			s.written += uint64(n)
			total += n
			s.sender.Wake()
		}
		if total == len(p) {
			return total, nil
		}
		s.sleep(s.writer)
	}
}

func (s *Stream) sleep(on *deadline.Waiter) {
	s.mu.Unlock()
	<-on.Woken()
	s.mu.Lock()
}

// SetReadDeadline sets the deadline of present and future Reads.
func (s *Stream) SetReadDeadline(t time.Time) error { return s.setDeadline(s.reader, t) }

// SetWriteDeadline sets the deadline of present and future Writes.
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.setDeadline(s.writer, t) }

func (s *Stream) setDeadline(of *deadline.Waiter, t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	of.Set(t)
	return nil
}
