// Package tcp is the host's own TCP as a transport. Unless that is emulated, its
// connections are the real *net.TCPConn.
package tcp

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// Transport implements transport.Transport.
type Transport struct{}

// Properties implements transport.Transport.
func (Transport) Properties() transport.Properties {
	return transport.Properties{Name: netconn.TCP, Default: true, Native: true, PeerChose: fallback.PeerChoseTCP}
}

// RuleOut leaves every address to Dial.
func (Transport) RuleOut(context.Context, netip.AddrPort) error { return nil }

// Dial has no handshake of ours to report on.
func (Transport) Dial(ctx context.Context, remote netip.AddrPort, _ transport.Attempt, options transport.DialOptions) (net.Conn, error) {
	address := remote.String()
	if options.Host() == "" {
		address = options.Address // package net has its own rules for this host
	}
	return transport.TCPOf(ctx).Dial(ctx, options.Network, address, transport.TCPDialOptions{Local: options.Local, KeepAlive: options.KeepAlive, Control: options.Control})
}

// Reason leaves out the *net.OpError, which would repeat the addresses.
func (Transport) Reason(err error) *fallback.Reason {
	return &fallback.Reason{Cause: fallback.NoTCP, Err: errors.Unwrap(err)}
}

// Listen implements transport.Transport.
func (Transport) Listen(ctx context.Context, address string, options transport.ListenOptions) (transport.Listener, error) {
	if options.Socket != nil {
		return newListener(options.Socket, options.KeepAlive), nil
	}
	socket, err := transport.TCPOf(ctx).Listen(ctx, options.Network, address,
		transport.TCPListenOptions{KeepAlive: options.KeepAlive, Control: options.SocketControl})
	if err != nil {
		return nil, err
	}
	return newListener(socket, transport.KeepAlive{}), nil
}

// listener implements transport.NativeListener.
type listener struct {
	socket    net.Listener
	keepAlive transport.KeepAlive // unless it is zero, it replaces the socket's own
	close     func() error
}

func newListener(socket net.Listener, keepAlive transport.KeepAlive) listener {
	return listener{socket, keepAlive, sync.OnceValue(socket.Close)}
}

func (l listener) Accept() (net.Conn, error) {
	conn, err := l.socket.Accept()
	if socket, ok := conn.(*net.TCPConn); ok && l.keepAlive != (transport.KeepAlive{}) {
		l.keepAlive.SetOn(socket)
	}
	return conn, err
}

func (l listener) Socket() net.Listener { return l.socket }
func (l listener) Addr() *net.TCPAddr   { return l.socket.Addr().(*net.TCPAddr) }
func (listener) Down() *fallback.Reason { return nil }
func (l listener) Close() error         { return l.close() }

// Retire leaves the backlog to whoever else has the socket.
func (l listener) Retire() error { return l.close() }
