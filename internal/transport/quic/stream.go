// Package quic makes a QUIC connection behave as a TCP socket does.
//
// A bare QUIC stream cannot: it buffers no writes, never says what was
// delivered, and forgets what has arrived when its connection ends. So each end
// keeps buffers of its own, and two goroutines move frames between those and
// the one QUIC stream. Write takes only what the peer has promised room for.
// The frames therefore never wait for a program, and nor does a goodbye.
package quic

import (
	"net/netip"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A Stream is one connection. The socket's lock guards it. Programs reach it through
// protocol.go, and the peer through receive.go.
type Stream struct {
	*socket.Socket
	link
	peerWindow uint64
	sender     *socket.Waiter // where the goroutine that sends sleeps
	released   chan struct{}

	incoming socket.Buffer
	outgoing socket.Buffer
	written  uint64 // bytes that Write has taken
	ended    bool   // the EOF follows them
	ours     status
	reported status // ours, as last sent
	theirs   status
	due      due

	keepAlive keepAlive
}

// A link is a QUIC connection on which the preambles have been exchanged.
type link struct {
	conn          *quic.Conn
	frames        *quic.Stream
	local, remote netip.AddrPort
	peer          socket.PeerID
	release       func() // gives up the UDP socket
}

var peers socket.Peers

func start(l link, peerWindow uint64, keepAlive time.Duration) *Stream {
	s := &Stream{link: l, peerWindow: min(peerWindow, window), sender: socket.NewWaiter(), released: make(chan struct{})}
	s.Socket = socket.New(protocol{Stream: s}, &peers, l.peer)
	s.Lock()
	defer s.Unlock()
	s.Establish()
	s.startKeepAlive(keepAlive)
	go s.send()
	go func() { s.hangUp(s.receive()) }()
	return s
}

// LocalAddr returns the address that the stream started with.
func (s *Stream) LocalAddr() netip.AddrPort { return s.local }

// RemoteAddr returns the address that the peer started with.
func (s *Stream) RemoteAddr() netip.AddrPort { return s.remote }

// Confirmed returns how many bytes the peer is known to have.
func (s *Stream) Confirmed() uint64 {
	s.Lock()
	defer s.Unlock()
	return s.theirs.taken
}

// Reset drops what is in flight, and returns when the UDP socket has been given up.
func (s *Stream) Reset() {
	s.Socket.Reset()
	s.hangUp(socket.ErrReset)
	<-s.released
}

// hangUp is Stop for a caller who does not have the lock.
func (s *Stream) hangUp(failure error) {
	s.Lock()
	defer s.Unlock()
	s.Stop(failure)
}

// stopped reports whether nothing more is sent or taken.
func (s *Stream) stopped() bool { return s.State() >= socket.Stopping }

// end is the position that the peer reaches by taking everything.
func (s *Stream) end() uint64 {
	if s.ended {
		return s.written + 1
	}
	return s.written
}

// free gives the peer room, in steps that are worth a packet.
func (s *Stream) free(n int) {
	s.ours.freed += uint64(n)
	if s.ours.freed-s.reported.freed >= window/4 {
		s.due.status = true
	}
}
