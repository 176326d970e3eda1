package tcp

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// Linux sends seven SYNs and doubles its wait each time, so it gives up after 127 s.
const firstSYNWait, maxSYNs = time.Second, 7

// A route is where a dial leads.
type route struct {
	// dialled has the address that was dialled, and server is where it forwards that to.
	// Usually they are the same.
	dialled, server *Host
	serverAddress   netip.AddrPort
}

// Dial implements transport.TCPStack.
func (h *Host) Dial(ctx context.Context, network, address string, options transport.TCPDialOptions) (net.Conn, error) {
	remote, err := resolve(ctx, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	if err := options.Control.Vet(ctx, network, remote); err != nil {
		return nil, err
	}
	s, err := h.dial(ctx, remote, options)
	if err != nil {
		source := transport.DialOptions{Local: options.Local}.Source()
		return nil, &net.OpError{Op: "dial", Net: network, Source: source, Addr: net.TCPAddrFromAddrPort(remote), Err: err}
	}
	return newConn(network, s), nil
}

func (h *Host) dial(ctx context.Context, remote netip.AddrPort, options transport.TCPDialOptions) (*socket, error) {
	if ctx.Err() != nil {
		return nil, interruption(ctx)
	}
	s, err := h.open(options.Local.AddrPort(), remote, options.KeepAlive)
	if err != nil {
		return nil, err
	}
	if options.Bound != nil {
		err = options.Bound(s.local.Port())
	}
	defer h.lock()()
	if err == nil {
		err = s.connect(ctx)
	}
	if err != nil {
		s.end(nil)
		return nil, err
	}
	return s, nil
}

// open returns a socket that is bound, and has sent nothing.
func (h *Host) open(local, remote netip.AddrPort, keepAlive transport.KeepAlive) (*socket, error) {
	defer h.lock()()
	source := local.Addr().Unmap()
	if !source.IsValid() || source.IsUnspecified() {
		source = emulator.SourceAddress(h.addresses, remote.Addr())
	}
	if !source.IsValid() || source.Is4() != remote.Addr().Is4() {
		return nil, os.NewSyscallError("connect", syscall.ENETUNREACH)
	}
	b, err := h.bind(netip.AddrPortFrom(source, local.Port()), false)
	if err != nil {
		return nil, err
	}
	s := h.newSocket(b.address, remote, new(link), keepAlive) // connect finds the real link
	s.binding = b
	return s, nil
}

func (s *socket) findRoute() bool {
	n := s.host.network
	dialled := n.interfaces[s.remote.Addr()]
	if dialled == nil {
		return false
	}
	address := dialled.host.forwards[s.remote.Port()]
	if !address.IsValid() {
		address = s.remote
	}
	server := n.interfaces[address.Addr()]
	if server == nil {
		return false
	}
	s.route = route{dialled.host, server.host, address}
	s.link = n.link(s.host.interfaces[s.local.Addr()], server)
	return true
}

func (s *socket) connect(ctx context.Context) error {
	if !s.findRoute() {
		return os.NewSyscallError("connect", syscall.EHOSTUNREACH)
	}
	defer context.AfterFunc(ctx, func() { wake(&s.changed) })()
	var resend time.Time
	for sent := 0; ; {
		switch {
		case s.host.dead:
			return os.NewSyscallError("connect", syscall.ENETDOWN)
		case s.established:
			return nil
		case s.ended:
			return os.NewSyscallError("connect", syscall.ECONNREFUSED)
		case ctx.Err() != nil:
			return interruption(ctx)
		case sent > 0 && !expired(resend):
			await(&s.changed, resend)
		case sent == maxSYNs:
			return os.NewSyscallError("connect", syscall.ETIMEDOUT)
		default:
			resend = time.Now().Add(firstSYNWait << sent)
			sent++
			s.send(segment{kind: syn})
		}
	}
}

// offerSYN is what becomes of the socket's SYN at the server.
func (s *socket) offerSYN() {
	to := s.route
	verdict := to.dialled.verdicts[s.remote.Port()]
	if verdict == Allow {
		verdict = to.server.verdicts[to.serverAddress.Port()]
	}
	switch l := to.server.listenerAt(to.serverAddress); {
	case s.peer != nil, verdict == Drop:
	case verdict == Reject, l == nil:
		s.peer = to.server.newSocket(to.serverAddress, s.local, s.link, transport.KeepAlive{Off: true})
		s.peer.peer = s
		s.peer.reset()
	case len(l.backlog) < maxBacklog:
		s.peer = to.server.newSocket(to.serverAddress, s.local, s.link, l.keepAlive)
		s.peer.peer, s.peer.listener = s, l
		s.peer.send(segment{kind: synAck})
	}
}

// interruption is package net's error for a dial whose context has ended.
func interruption(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return timeoutError{}
	}
	return ctx.Err()
}

type timeoutError struct{}

func (timeoutError) Error() string     { return "i/o timeout" }
func (timeoutError) Timeout() bool     { return true }
func (timeoutError) Temporary() bool   { return true }
func (timeoutError) Is(err error) bool { return err == context.DeadlineExceeded }
