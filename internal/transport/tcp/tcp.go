// Package tcp is the host's own TCP as a transport. Unless that is emulated, its
// connections are the real *net.TCPConn.
package tcp

import (
	"context"
	"errors"
	"net"
	"net/netip"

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
	socket, err := transport.TCPOf(ctx).Listen(ctx, options.Network, address, options.KeepAlive)
	if err != nil {
		return nil, err
	}
	return listener{socket}, nil
}

type listener struct{ net.Listener }

func (l listener) Addr() *net.TCPAddr   { return l.Listener.Addr().(*net.TCPAddr) }
func (listener) Down() *fallback.Reason { return nil }
