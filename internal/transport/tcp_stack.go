package transport

import (
	"context"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// A TCPStack is a host's TCP: the system's, or an emulated one. Its connections and
// listeners have package net's addresses and errors, and SetDeadline. A connection also
// has CloseRead, CloseWrite and SetLinger.
type TCPStack interface {
	Dial(ctx context.Context, network, address string, options TCPDialOptions) (net.Conn, error)
	Listen(ctx context.Context, network, address string, options TCPListenOptions) (net.Listener, error)
	// Peek waits, within the connection's read deadline, until bytes have arrived, and
	// copies them without taking them. It gives io.EOF at the end. The system's needs Linux.
	Peek(conn net.Conn, p []byte) (int, error)
	// SetUserTimeout has a connection fail when written bytes have gone unacknowledged for so
	// long. Zero gives the usual time. The system's needs Linux.
	SetUserTimeout(conn net.Conn, limit time.Duration) error
	// Reserve binds a port and does not listen, so diallers are refused. It returns the
	// address that it has bound. The system's needs Linux.
	Reserve(address netip.AddrPort, ipv6Only bool) (release func(), _ netip.AddrPort, _ error)
}

// TCPDialOptions are the options of a TCPStack's Dial.
type TCPDialOptions struct {
	// Local is the address to dial from. The route chooses what it leaves open, or all if it is nil.
	Local     *net.TCPAddr
	KeepAlive KeepAlive
	Control   DialControl
	// Bound, if set, is called with the source port after the socket is bound and before
	// its SYN is sent. It may block, and its error ends the dial. The address that is
	// dialled should have an IP, since each of a name's has a socket. The system's needs Linux.
	Bound func(port uint16) error
}

// TCPListenOptions are the options of a TCPStack's Listen.
type TCPListenOptions struct {
	KeepAlive KeepAlive
	// Control is as in net.ListenConfig. Only the system's stack has a socket to call it with.
	Control func(network, address string, c syscall.RawConn) error
}

type tcpKey struct{}

// WithTCP has the dials and listeners that are given the context use the stack.
func WithTCP(ctx context.Context, stack TCPStack) context.Context {
	return context.WithValue(ctx, tcpKey{}, stack)
}

// TCPOf returns the system's stack, unless WithTCP has named another.
func TCPOf(ctx context.Context) TCPStack {
	if stack, ok := ctx.Value(tcpKey{}).(TCPStack); ok {
		return stack
	}
	return systemTCP{}
}

// systemTCP is package net. Its connections are the real *net.TCPConn.
type systemTCP struct{}

func (systemTCP) Dial(ctx context.Context, network, address string, options TCPDialOptions) (net.Conn, error) {
	dialer := net.Dialer{ControlContext: options.Control.Run}
	dialer.KeepAlive, dialer.KeepAliveConfig = options.KeepAlive.forNet()
	if options.Bound == nil {
		dialer.LocalAddr = DialOptions{Local: options.Local}.Source()
		return dialer.DialContext(ctx, network, address)
	}
	// Package net has no hook between its bind and its connect, so the bind is done here.
	dialer.ControlContext = func(ctx context.Context, family, address string, socket syscall.RawConn) error {
		if run := options.Control.Run; run != nil {
			if err := run(ctx, family, address, socket); err != nil {
				return err
			}
		}
		port, err := bindSource(socket, options.Local.AddrPort(), family == "tcp6")
		if err != nil {
			return err
		}
		return options.Bound(port)
	}
	conn, err := dialer.DialContext(ctx, network, address)
	if failure, ok := err.(*net.OpError); ok && options.Local != nil { //nolint:errorlint // package net's own, never wrapped
		failure.Source = options.Local
	}
	return conn, err
}

func (systemTCP) Listen(ctx context.Context, network, address string, options TCPListenOptions) (net.Listener, error) {
	config := net.ListenConfig{Control: options.Control}
	config.KeepAlive, config.KeepAliveConfig = options.KeepAlive.forNet()
	return config.Listen(ctx, network, address)
}
