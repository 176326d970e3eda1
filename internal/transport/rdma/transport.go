// Package rdma is the transports "rdma" and "iwarp". It joins the connection manager to
// streams: it dials and listens, runs the rsocket handshake, and turns whatever fails
// into a fallback reason.
package rdma

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
)

// Transport implements transport.Transport with one family of devices: those of the
// host that the context names, as in HostOf.
type Transport struct{ Family Family }

var errIWARPAndTCP = errors.New("cannot listen on both iwarp and tcp: iWARP runs over TCP, and takes the TCP port; " +
	"give each a listener with a port of its own, or fall back to quic")

// Properties implements transport.Transport.
func (t Transport) Properties() transport.Properties {
	if t.Family == IWARP {
		return transport.Properties{Name: t.Family.Transport(), RDMA: true, TCPConflict: errIWARPAndTCP}
	}
	return transport.Properties{Name: t.Family.Transport(), RDMA: true, Default: true}
}

// RuleOut asks the kernel only while the host has had no device, since a device could
// hold the answer up.
func (Transport) RuleOut(ctx context.Context, remote netip.AddrPort) error {
	host := HostOf(ctx)
	if err := host.checkBubble(); err != nil {
		return err
	}
	switch deviceScan(host.lastScan.Load()) {
	case foundNone:
		if host.trunks.Has(func(key trunkKey) bool { return key.remote == remote }) {
			return nil // it has outlived the device, and will take its streams to the next
		}
		_, err := host.devices()
		return err
	case foundSome:
		if remote.Addr().IsLoopback() {
			return cm.ErrLoopback
		}
	case notScanned:
	}
	return nil
}

// Dial implements transport.Transport.
func (t Transport) Dial(ctx context.Context, remote netip.AddrPort, attempt transport.Attempt, options transport.DialOptions) (net.Conn, error) {
	d := &dial{
		Attempt: attempt, DialOptions: options, host: HostOf(ctx), family: t.Family, remote: remote, tcp: transport.TCPOf(ctx),
		onlyBare: ctx.Value(bareKey{}) != nil, begun: time.Now(),
	}
	s, err := d.run(ctx)
	if err != nil {
		return nil, err
	}
	return netconn.New(options.Network, t.Family.Transport(), s), nil
}

// Open implements transport.Opener.
func (t Transport) Open(ctx context.Context, remote netip.AddrPort, options transport.DialOptions) (net.Conn, *trunk.Opening) {
	if options.Dedicated || options.Local.AddrPort().Port() != 0 || ctx.Value(bareKey{}) != nil {
		return nil, nil
	}
	s, begun := HostOf(ctx).trunks.Open(ctx, keyOf(t.Family, remote, options))
	if s == nil {
		return nil, begun
	}
	return netconn.New(options.Network, t.Family.Transport(), s), nil
}

// Reason implements transport.Transport.
func (Transport) Reason(err error) *fallback.Reason { return reasonFor(err) }

// Listen succeeds without a device if another transport has bound the address. The
// listener is then down until one appears.
func (t Transport) Listen(ctx context.Context, address string, options transport.ListenOptions) (transport.Listener, error) {
	local, err := options.LocalAddr(ctx, address)
	if err != nil {
		return nil, err
	}
	l, err := HostOf(ctx).listen(ctx, local, listenOptions{
		ListenOptions: cm.ListenOptions{IPv6Only: options.IPv6Only(), Path: options.Path},
		Family:        t.Family,
		Sizes:         options.Sizes,
		KeepAlive:     options.KeepAlive.Period(),
		Control:       options.Control,
		TCP:           transport.TCPOf(ctx),
		Shared:        options.Options,
		Rsockets:      options.Rsockets,
		Ports:         options.Ports,
		MayStartDown:  options.Bound,
		AwaitPort:     options.AwaitPorts,
		Changed:       options.RDMAChanged,
		Refused: func(peer netip.AddrPort, err error) {
			options.LogRepeated(slog.LevelWarn, "RDMA handshake failed", slog.Any("peer", peer), slog.Any("reason", reasonFor(err)))
		},
	})
	if err != nil {
		if !errors.Is(err, syscall.EADDRINUSE) && !errors.Is(err, ctx.Err()) && !qpstream.BeyondLimit(err) {
			err = reasonFor(err)
		}
		return nil, options.OpError(local, err)
	}
	conns := transport.NewListener(l, func(s secure.Carrier) net.Conn {
		return netconn.New(options.Network, t.Family.Transport(), s)
	})
	if options.RsocketsFork {
		return withGreeter(ctx, conns, options)
	}
	return conns, nil
}
