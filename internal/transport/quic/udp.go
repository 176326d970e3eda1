package quic

import (
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"

	"github.com/quic-go/quic-go"
	"golang.org/x/net/ipv4"
)

// A udpSocket is a UDP socket with all that quic-go needs for batching and offload.
// It keeps from quic-go what that would print, or take for fatal.
type udpSocket struct {
	*net.UDPConn
	batches *ipv4.PacketConn
	// undeliverable is set on a connected socket, the only kind that hears of
	// ICMP errors. It is told of those, and of packets that could not leave.
	undeliverable func(syscall.Errno)
	firstAnswer   func() // may be nil

	sized    atomic.Bool
	answered atomic.Bool // a packet has come
}

var _ quic.OOBCapablePacketConn = (*udpSocket)(nil)

func newUDPSocket(conn *net.UDPConn, undeliverable func(syscall.Errno)) *udpSocket {
	return &udpSocket{UDPConn: conn, batches: ipv4.NewPacketConn(conn), undeliverable: undeliverable}
}

// SyscallConn fails until quic-go has set both buffer sizes, the send buffer's
// last. If it could read them back and found them capped, it would write to the
// global logger; its only switch for that is the process's environment.
func (s *udpSocket) SyscallConn() (syscall.RawConn, error) {
	if !s.sized.Load() {
		return nil, errors.New("the socket's buffers are not sized yet")
	}
	return s.UDPConn.SyscallConn()
}

func (s *udpSocket) SetReadBuffer(size int) error {
	askForUpTo(size, s.UDPConn.SetReadBuffer)
	return nil
}

func (s *udpSocket) SetWriteBuffer(size int) error {
	askForUpTo(size, s.UDPConn.SetWriteBuffer)
	s.sized.Store(true)
	return nil
}

// askForUpTo is for the BSDs, which refuse a size that Linux would cap.
func askForUpTo(size int, set func(int) error) {
	for size > 64<<10 && set(size) != nil {
		size /= 2
	}
}

func (s *udpSocket) ReadBatch(messages []ipv4.Message, flags int) (int, error) {
	for {
		if n, err := s.batches.ReadBatch(messages, flags); !s.readAgain(err) {
			return n, err
		}
	}
}

func (s *udpSocket) ReadFrom(p []byte) (int, net.Addr, error) {
	for {
		if n, from, err := s.UDPConn.ReadFrom(p); !s.readAgain(err) {
			return n, from, err
		}
	}
}

func (s *udpSocket) readAgain(err error) bool {
	if err == nil {
		if !s.answered.Swap(true) && s.firstAnswer != nil {
			s.firstAnswer()
		}
		return false
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.ECONNREFUSED, syscall.EHOSTUNREACH, syscall.EHOSTDOWN, syscall.ENETUNREACH,
		syscall.EMSGSIZE, syscall.EACCES, syscall.ENOPROTOOPT, syscall.EPROTO:
		s.report(errno)
		return true
	}
	return false
}

func (s *udpSocket) WriteMsgUDP(p, oob []byte, to *net.UDPAddr) (n, oobn int, err error) {
	if s.undeliverable != nil {
		to = nil
	}
	if n, oobn, err = s.UDPConn.WriteMsgUDP(p, oob, to); s.merelyLost(err) {
		return len(p), len(oob), nil
	}
	return n, oobn, err
}

func (s *udpSocket) WriteTo(p []byte, to net.Addr) (n int, err error) {
	if s.undeliverable != nil {
		n, err = s.Write(p)
	} else {
		n, err = s.UDPConn.WriteTo(p, to)
	}
	if s.merelyLost(err) {
		return len(p), nil
	}
	return n, err
}

// merelyLost lets a connection outlive a link or route that is away for a moment.
func (s *udpSocket) merelyLost(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok || errno == syscall.EIO { // on which quic-go stops using offload
		return false
	}
	s.report(errno)
	return true
}

func (s *udpSocket) report(errno syscall.Errno) {
	if s.undeliverable != nil {
		s.undeliverable(errno)
	}
}

func addrPortOf(address net.Addr) netip.AddrPort {
	udp := address.(*net.UDPAddr).AddrPort()
	return netip.AddrPortFrom(udp.Addr().Unmap(), udp.Port())
}

// listenUDP takes the name of a TCP network.
func listenUDP(network string, local netip.AddrPort) (net.PacketConn, error) {
	address := net.UDPAddrFromAddrPort(local)
	if local.Addr().IsUnspecified() {
		address.IP = nil // which also suits a host without IPv6
	}
	udp, err := net.ListenUDP("udp"+network[len("tcp"):], address)
	if err != nil {
		return nil, withoutOp(err)
	}
	return newUDPSocket(udp, nil), nil
}
