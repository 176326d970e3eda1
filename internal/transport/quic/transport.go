package quic

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

const transportName = "quic"

// Transport implements transport.Transport. Its connections are *fallback.QUICConn.
type Transport struct{}

// Properties implements transport.Transport.
func (Transport) Properties() transport.Properties {
	return transport.Properties{Name: transportName, Encrypted: true, PeerChose: fallback.PeerChoseQUIC}
}

// RuleOut leaves every address to Dial.
func (Transport) RuleOut(context.Context, netip.AddrPort) error { return nil }

// Dial implements transport.Transport.
func (Transport) Dial(ctx context.Context, remote netip.AddrPort, attempt transport.Attempt, options transport.DialOptions) (net.Conn, error) {
	dialer := Dialer{Options: optionsOf(options.Options), Host: options.Host(), Local: options.Local.AddrPort(), Dedicated: options.Dedicated, Owner: options.Control.Owner}
	s, err := dialer.Dial(ctx, remote, attempt)
	if err != nil {
		return nil, err
	}
	return newConn(options.Network, s), nil
}

// Reason implements transport.Transport.
func (Transport) Reason(err error) *fallback.Reason {
	return &fallback.Reason{Cause: fallback.NoQUIC, Err: err}
}

// Listen returns a listener that is down for as long as another process has the UDP port.
// TCP's port is free once a server has stopped listening. But QUIC's connections share
// the listener's socket, so an old server that is draining still has that port.
func (Transport) Listen(ctx context.Context, address string, options transport.ListenOptions) (transport.Listener, error) {
	local, err := options.LocalAddr(ctx, address)
	if err != nil {
		return nil, err
	}
	l, err := listenAt(local, options)
	if taken, ok := errors.AsType[*portError](err); ok && (options.AwaitPorts || !taken.ours && !options.AnyPort) {
		return options.AwaitPort(transport.TakenPort{
			Transport: "QUIC", Address: local, Reason: &fallback.Reason{Cause: fallback.QUICPortTaken, Err: taken},
			Listen: func() (transport.Listener, error) { return listenAt(local, options) },
		}), nil
	} else if err != nil {
		return nil, options.OpError(local, err)
	}
	return l, nil
}

func listenAt(local netip.AddrPort, options transport.ListenOptions) (transport.Listener, error) {
	l, err := optionsOf(options.Options).Listen(options.Network, local, func(peer netip.AddrPort, err error) {
		options.LogRepeated(slog.LevelWarn, "QUIC handshake failed", slog.Any("peer", peer), slog.Any("error", err))
	})
	if err != nil {
		return nil, err
	}
	return listener{l, options.Network}, nil
}

// listener implements transport.Listener.
type listener struct {
	quic    *Listener
	network string
}

func (l listener) Accept() (net.Conn, error) {
	s, err := l.quic.Accept()
	if err != nil {
		return nil, err
	}
	return newConn(l.network, s), nil
}

func (l listener) Addr() *net.TCPAddr { return net.TCPAddrFromAddrPort(l.quic.Addr()) }

// Down returns nil: a listener that has its port stays up.
func (listener) Down() *fallback.Reason { return nil }

func (l listener) Retire() error {
	l.quic.Retire()
	return nil
}

func (l listener) Close() error {
	l.quic.Close()
	return nil
}

func optionsOf(o transport.Options) Options {
	return Options{TLS: o.TLS, KeepAlive: o.KeepAlive.Period(), Probes: o.KeepAlive.InForce()}
}

func newConn(network string, s Stream) net.Conn {
	return (*fallback.QUICConn)(netconn.New(network, transportName, s))
}
