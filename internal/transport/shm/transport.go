package shm

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
)

const transportName = "shm"

// Transport implements transport.Transport.
type Transport struct{}

// Properties implements transport.Transport.
func (Transport) Properties() transport.Properties { return transport.Properties{Name: transportName} }

// RuleOut leaves every address to Dial.
func (Transport) RuleOut(context.Context, netip.AddrPort) error { return nil }

// Dial implements transport.Transport.
func (Transport) Dial(ctx context.Context, remote netip.AddrPort, attempt transport.Attempt, options transport.DialOptions) (net.Conn, error) {
	s, err := diallerFor(options).Dial(ctx, remote, attempt, options.Begun)
	if err != nil {
		return nil, err
	}
	return netconn.New(options.Network, transportName, s), nil
}

// Open implements transport.Opener. No trunk has the key of a dial that needs its own.
func (Transport) Open(ctx context.Context, remote netip.AddrPort, options transport.DialOptions) (net.Conn, *trunk.Opening) {
	s, begun := trunks.Open(ctx, diallerFor(options).key(remote))
	if s == nil {
		return nil, begun
	}
	return netconn.New(options.Network, transportName, s), nil
}

func diallerFor(options transport.DialOptions) Dialer {
	return Dialer{Local: options.Local.AddrPort(), Sizes: options.Sizes, Dedicated: options.Dedicated, Owner: options.Control.Owner}
}

// Reason implements transport.Transport.
func (Transport) Reason(err error) *fallback.Reason { return reasonFor(err) }

func reasonFor(err error) *fallback.Reason {
	if errors.Is(err, errNameTaken) {
		return &fallback.Reason{Cause: fallback.SHMNameTaken, Err: err}
	}
	return &fallback.Reason{Cause: fallback.NoSHM, Err: err}
}

// Listen waits for the socket's name if that is taken and TCP serves meanwhile, or else fails
// with a reason. Any user can take it, and that must not keep a server down.
func (Transport) Listen(ctx context.Context, address string, options transport.ListenOptions) (transport.Listener, error) {
	local, err := options.LocalAddr(ctx, address)
	if err != nil {
		return nil, err
	}
	l, err := listenAt(local, options)
	if errors.Is(err, errNameTaken) && options.WithTCP {
		reason, _ := errors.AsType[*fallback.Reason](err)
		return options.AwaitPort(transport.TakenPort{
			Transport: transportName, Address: local, Reason: reason,
			Listen: func() (transport.Listener, error) { return listenAt(local, options) },
		}), nil
	}
	return l, err
}

func listenAt(local netip.AddrPort, options transport.ListenOptions) (transport.Listener, error) {
	l, err := Listen(local, ListenOptions{
		IPv6Only: options.IPv6Only(), PortHeld: options.WithTCP, Sizes: options.Sizes, Ports: options.Ports,
		Refused: func(err error) { options.LogRepeated(slog.LevelWarn, "shm handshake failed", slog.Any("error", err)) },
	})
	if err != nil {
		return nil, options.OpError(local, err)
	}
	return listener{l, options.Network}, nil
}

// listener implements transport.Listener.
type listener struct {
	shm     *Listener
	network string
}

func (l listener) Accept() (net.Conn, error) {
	s, err := l.shm.Accept()
	if err != nil {
		return nil, err
	}
	return netconn.New(l.network, transportName, s), nil
}

func (l listener) Addr() *net.TCPAddr { return net.TCPAddrFromAddrPort(l.shm.Addr()) }

// Down returns nil: a listener that has its socket stays up.
func (listener) Down() *fallback.Reason { return nil }

func (l listener) Retire() error {
	l.shm.Retire()
	return nil
}

func (l listener) Close() error {
	l.shm.Close()
	return nil
}
