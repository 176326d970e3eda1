// Package listener takes RDMA and TCP connections on one port number.
//
//	l, err := listener.Listen("tcp", ":8080") // was net.Listen
//	...
//	http.Serve(l, handler)
//
// Clients that dial with package rconn, or with librdmacm's rsockets, get RDMA.
// All others get TCP, as does everyone if the host has no RDMA device.
package listener

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/endpoint"
	"github.com/rdmaconn/rdmaconn/internal/rdma"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// Config holds the options for listening, which are those of rconn.Config. The
// listener takes all the Transports that it can, whatever their order.
type Config rconn.Config

// Listen is like net.Listen, for the networks "tcp", "tcp4" and "tcp6". The
// result is a *Listener.
func Listen(network, address string) (net.Listener, error) {
	return new(Config).Listen(context.Background(), network, address)
}

// Listen is like net.ListenConfig's. The context bounds only the call.
//
// If RDMA cannot be had and TCP may be used, that is no error: the Listener's
// Reason says why, and it takes RDMA as soon as it can. But a port that is taken on either transport is one.
func (c *Config) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	transports, err := rconn.Config(*c).EffectiveTransports()
	if err = errors.Join(endpoint.CheckNetwork(network), err); err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	l := newListener(network, *c)
	switch {
	case !slices.Contains(transports, rconn.RDMA):
		err = l.listenTCP(ctx, address)
	case !slices.Contains(transports, rconn.TCP):
		err = l.listenRDMAAlone(ctx, address)
	default:
		err = l.listenBoth(ctx, address)
	}
	if err != nil {
		return nil, err
	}
	close(l.started)
	if l.tcp != nil {
		l.pumping.Go(l.pumpTCP)
	}
	return l, nil
}

func (l *Listener) listenTCP(ctx context.Context, address string) error {
	tcp, err := (&net.ListenConfig{KeepAlive: l.config.KeepAlive}).Listen(ctx, l.network, address)
	if err != nil {
		return err
	}
	l.tcp, l.address = tcp.(*net.TCPListener), tcp.Addr().(*net.TCPAddr)
	return nil
}

func (l *Listener) listenRDMAAlone(ctx context.Context, address string) error {
	candidates, err := endpoint.Resolve(ctx, nil, l.network, address)
	if err != nil {
		return &net.OpError{Op: "listen", Net: l.network, Err: err}
	}
	// Package net too takes one address of a name, and prefers IPv4.
	local := candidates[max(0, slices.IndexFunc(candidates, func(a netip.AddrPort) bool { return a.Addr().Is4() }))]
	if local.Addr().IsUnspecified() {
		local = netip.AddrPortFrom(endpoint.Wildcard(l.network), local.Port())
	}
	if err := l.listenRDMA(ctx, local); err != nil {
		return l.listenError(local, err)
	}
	l.address = net.TCPAddrFromAddrPort(l.rdma.Addr())
	return nil
}

// listenBoth lets TCP resolve the address and choose the port.
func (l *Listener) listenBoth(ctx context.Context, address string) error {
	// A port that TCP finds free is taken on RDMA only by a rare coincidence.
	const maxTries = 16
	for try := 1; ; try++ {
		if err := l.listenTCP(ctx, address); err != nil {
			return err
		}
		local := l.address.AddrPort()
		err := l.listenRDMA(ctx, netip.AddrPortFrom(local.Addr().Unmap(), local.Port()))
		if err == nil {
			if reason := l.Reason(); reason != nil {
				l.logChange(reason)
			}
			return nil
		}
		_ = l.tcp.Close()
		if !wantsAnyPort(address) || try == maxTries {
			return l.listenError(local, err)
		}
	}
}

func wantsAnyPort(address string) bool {
	_, service, _ := net.SplitHostPort(address)
	port, err := net.LookupPort("tcp", service)
	return err == nil && port == 0
}

func (l *Listener) listenRDMA(ctx context.Context, local netip.AddrPort) (err error) {
	l.rdma, err = rdma.HostOf(ctx).Listen(local, rdma.ListenOptions{
		ListenOptions: cm.ListenOptions{IPv6Only: l.network == "tcp6"},
		KeepAlive:     l.config.KeepAlive,
		MayStartDown:  l.tcp != nil,
		Refused:       l.logRefusal,
		Changed: func(reason *fallback.Reason) {
			<-l.started
			l.logChange(reason)
		},
	})
	return err
}

func (l *Listener) listenError(local netip.AddrPort, err error) error {
	if !errors.Is(err, syscall.EADDRINUSE) {
		err = rdma.ReasonFor(err)
	}
	return &net.OpError{Op: "listen", Net: l.network, Addr: net.TCPAddrFromAddrPort(local), Err: err}
}

func (l *Listener) logChange(reason *fallback.Reason) {
	if reason == nil {
		l.log(slog.LevelInfo, "listening on RDMA", slog.Any("address", l.address))
	} else {
		l.log(slog.LevelInfo, "not listening on RDMA", slog.Any("address", l.address), slog.Any("reason", reason))
	}
}

func (l *Listener) logRefusal(peer netip.AddrPort, err error) {
	l.log(slog.LevelWarn, "RDMA handshake failed", slog.Any("peer", peer), slog.Any("reason", rdma.ReasonFor(err)))
}

func (l *Listener) log(level slog.Level, message string, attributes ...slog.Attr) {
	if l.config.Logger != nil {
		l.config.Logger.LogAttrs(context.Background(), level, message, attributes...)
	}
}
