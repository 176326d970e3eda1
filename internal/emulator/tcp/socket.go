package tcp

import (
	"bytes"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// The buffers do not grow, as Linux's do.
const sendBuffer, receiveBuffer = 1 << 20, 128 << 10

// A socket is the kernel's end of a connection.
type socket struct {
	host          *Host
	local, remote netip.AddrPort
	link          *link
	peer          *socket   // nil until the SYN has been answered
	binding       *binding  // a dialler's
	route         route     // likewise
	listener      *listener // a server's

	changed     sync.Cond
	established bool
	ended       bool
	failure     error // why it has ended, until one call has reported that
	noLinger    bool

	unsent             bytes.Buffer
	window             int // how much more the peer has room for
	unacknowledged     int // a FIN counts as one byte
	writeShut, finSent bool

	received              bytes.Buffer
	readShut, finReceived bool

	wire       []segment // on their way to the peer
	delivering bool
	dropped    bool // by a firewall

	keepAlive     transport.KeepAlive
	userTimeout   time.Duration
	heard, probed time.Time
	timer         *time.Timer
	timerAt       time.Time // zero unless it is set
}

func (h *Host) newSocket(local, remote netip.AddrPort, l *link, keepAlive transport.KeepAlive) *socket {
	s := &socket{
		host: h, local: local, remote: remote, link: l, changed: sync.Cond{L: &h.network.mu},
		window: receiveBuffer, keepAlive: keepAlive.OnSocket(),
	}
	h.sockets[s] = struct{}{}
	return s
}

// outstanding is how much has been written and not acknowledged.
func (s *socket) outstanding() int { return s.unsent.Len() + s.unacknowledged }

// write takes as much as there is room for.
func (s *socket) write(p []byte) int {
	p = p[:min(len(p), sendBuffer-s.outstanding())]
	s.expectAnswer()
	s.unsent.Write(p)
	s.transmit()
	return len(p)
}

func (s *socket) shutWrite() {
	if !s.writeShut {
		s.expectAnswer()
		s.writeShut = true
		s.transmit()
		s.changed.Broadcast()
	}
}

// transmit sends what the peer's window allows, and then the FIN if one is due.
func (s *socket) transmit() {
	if n := min(s.unsent.Len(), s.window); n > 0 {
		s.window -= n
		s.unacknowledged += n
		s.send(segment{kind: data, payload: bytes.Clone(s.unsent.Next(n))})
	}
	if s.writeShut && !s.finSent && s.unsent.Len() == 0 && !s.ended {
		s.finSent = true
		s.unacknowledged++
		s.send(segment{kind: fin})
	}
	s.watch()
}

// consume takes bytes as read, and gives the peer their room.
func (s *socket) consume(n int) {
	s.received.Next(n)
	if !s.ended {
		s.send(segment{kind: ack, opened: n})
	}
}

// receive takes a segment from the peer.
func (s *socket) receive(in segment) {
	if s.ended {
		if in.kind != rst {
			s.send(segment{kind: rst})
		}
		return
	}
	s.heard = time.Now()
	s.changed.Broadcast()
	if !s.established && in.kind != rst {
		s.establish()
	}
	switch in.kind {
	case syn, synAck:
	case data:
		if s.readShut && s.writeShut { // nobody will ever read it
			s.reset()
			return
		}
		s.received.Write(in.payload)
		s.send(segment{kind: ack, acknowledged: len(in.payload)})
	case fin:
		s.finReceived = true
		s.send(segment{kind: ack, acknowledged: 1})
	case ack:
		s.unacknowledged -= in.acknowledged
		s.window += in.opened
		s.transmit()
	case probe:
		s.send(segment{kind: ack})
	case rst:
		if s.finReceived && !s.writeShut {
			s.end(syscall.EPIPE)
		} else {
			s.end(syscall.ECONNRESET)
		}
	}
	if s.finReceived && s.finSent && s.unacknowledged == 0 {
		s.end(nil)
	}
}

// establish follows the SYN-ACK at a dialler, and the ACK of that at a server.
func (s *socket) establish() {
	s.established = true
	if s.listener != nil {
		s.listener.enqueue(s)
	} else {
		s.send(segment{kind: ack})
	}
	s.watch()
}

// close is what Linux does when a socket's last descriptor goes. Unless that is a reset,
// the socket stays to send what it has.
func (s *socket) close() {
	s.readShut = true
	if !s.established || s.noLinger || s.received.Len() > 0 {
		s.reset()
	} else {
		s.shutWrite()
	}
	s.received = bytes.Buffer{}
	s.changed.Broadcast()
}

// reset ends the connection, and tells the peer.
func (s *socket) reset() {
	if !s.ended {
		s.end(syscall.ECONNRESET)
		s.send(segment{kind: rst})
	}
}

// end drops what has not been sent. What has been received can still be read.
func (s *socket) end(failure error) {
	if s.ended {
		return
	}
	s.ended, s.failure = true, failure
	s.unacknowledged, s.unsent = s.outstanding(), bytes.Buffer{}
	s.stopTimer()
	s.deliver()
	if s.binding != nil {
		s.host.unbind(s.binding)
	}
	delete(s.host.sockets, s)
	s.changed.Broadcast()
}

// takeFailure reports a failure once, as SO_ERROR does.
func (s *socket) takeFailure() (failure error) {
	failure, s.failure = s.failure, nil
	return failure
}
