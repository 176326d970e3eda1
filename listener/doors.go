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
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/transport/rdma"
	"github.com/rdmaconn/rdmaconn/internal/transport/shm"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// An opener opens one transport's door.
type opener struct {
	transport rconn.Transport
	open      func(ctx context.Context, p *port, address string) (door, error)
}

// openers has a line for each transport. iWARP and RDMA are last because they can
// start without a device, and so without a port of their own choosing.
var openers = []opener{
	{rconn.TCP, openTCP},
	{rconn.SHM, openSHM},
	{rconn.QUIC, openQUIC},
	{rconn.IWARP, openIWARP},
	{rconn.RDMA, openRDMA},
}

// A door is where one transport's connections come in.
type door struct {
	transport rconn.Transport
	// address is nil if the door is shut for good. Nothing else but down is then set.
	address *net.TCPAddr
	// chosen is the reason for a peer that comes here although RDMA is up. It is
	// empty if the transport is no fallback.
	chosen fallback.Cause
	// down says why no connection can come at present. It may be nil, or return nil.
	down func() *fallback.Reason
	// next blocks until there is a connection, or the listener closes.
	next  func() (net.Conn, error)
	close func() error
}

func shutDoor(why *fallback.Reason) door { return door{down: func() *fallback.Reason { return why }} }

func (d door) isShut() bool { return d.address == nil }
func (d door) isUp() bool   { return d.whyDown() == nil }

func (d door) whyDown() *fallback.Reason {
	if d.down == nil {
		return nil
	}
	return d.down()
}

func openTCP(ctx context.Context, p *port, address string) (door, error) {
	tcp, err := (&net.ListenConfig{KeepAlive: p.config.KeepAlive}).Listen(ctx, p.network, address)
	if err != nil {
		return door{}, err
	}
	return door{address: tcp.Addr().(*net.TCPAddr), chosen: fallback.PeerChoseTCP, next: tcp.Accept, close: tcp.Close}, nil
}

func openSHM(ctx context.Context, p *port, address string) (door, error) {
	local, err := p.resolve(ctx, address)
	if err != nil {
		return door{}, err
	}
	shared, err := shm.Listen(local, shm.ListenOptions{
		IPv6Only: p.network == "tcp6", PortHeld: p.address != nil, KeepAlive: p.config.KeepAlive, Sizes: p.config.sizes(),
		Refused: func(err error) { p.log(slog.LevelWarn, "shm handshake failed", slog.Any("error", err)) },
	})
	// Any user can take a socket's name, and that must not keep a server down.
	switch reason, off := errors.AsType[*fallback.Reason](err); {
	case off && len(p.config.Transports) > 1:
		p.log(slog.LevelWarn, "not listening on shm", slog.Any("address", local), slog.Any("reason", reason))
		return shutDoor(reason), nil
	case err != nil:
		return door{}, p.listenError(local, err)
	}
	return streamDoor(p, shared, p.asConn), nil
}

func (p *port) asConn(s *qpstream.Stream) net.Conn {
	return (*rconn.Conn)(netconn.New(p.network, s.Route().Transport, s))
}

var errIWARPAndTCP = errors.New("cannot listen on both iwarp and tcp: iWARP runs over TCP, and takes the TCP port; " +
	"give each a listener with a port of its own, or fall back to quic")

func openIWARP(ctx context.Context, p *port, address string) (door, error) {
	door, err := p.openDevices(ctx, address, rdma.IWARP)
	if reason, off := errors.AsType[*fallback.Reason](err); off && slices.Contains(p.config.Transports, rconn.RDMA) {
		return shutDoor(reason), nil // which leaves the choice of port to RDMA
	}
	return door, err
}

func openRDMA(ctx context.Context, p *port, address string) (door, error) {
	return p.openDevices(ctx, address, rdma.RoCEAndInfiniBand)
}

func (p *port) openDevices(ctx context.Context, address string, family rdma.Family) (door, error) {
	local, err := p.resolve(ctx, address)
	if err != nil {
		return door{}, err
	}
	devices, err := rdma.HostOf(ctx).Listen(ctx, local, rdma.ListenOptions{
		ListenOptions: cm.ListenOptions{IPv6Only: p.network == "tcp6", Path: p.config.path()},
		Family:        family,
		Sizes:         p.config.sizes(),
		KeepAlive:     p.config.KeepAlive,
		MayStartDown:  p.address != nil,
		Refused: func(peer netip.AddrPort, err error) {
			p.log(slog.LevelWarn, "RDMA handshake failed", slog.Any("peer", peer), slog.Any("reason", rdma.ReasonFor(err)))
		},
		Changed: func(reason *fallback.Reason) {
			select {
			case <-p.started:
				p.logChange(reason)
			case <-p.open.Done():
			}
		},
	})
	if err != nil {
		if !errors.Is(err, syscall.EADDRINUSE) && !errors.Is(err, ctx.Err()) && !qpstream.BeyondLimit(err) {
			err = rdma.ReasonFor(err)
		}
		return door{}, p.listenError(local, err)
	}
	door := streamDoor(p, devices, p.asConn)
	door.down = devices.Down
	return door, nil
}

// A streamListener is the listening end of one of the library's own transports.
type streamListener[S netconn.Stream] interface {
	Addr() netip.AddrPort
	Streams() <-chan S
	Close()
}

func streamDoor[S netconn.Stream](p *port, from streamListener[S], asConn func(S) net.Conn) door {
	return door{
		address: net.TCPAddrFromAddrPort(from.Addr()),
		next: func() (net.Conn, error) {
			select {
			case s := <-from.Streams():
				return asConn(s), nil
			case <-p.open.Done():
				return nil, net.ErrClosed
			}
		},
		close: func() error {
			from.Close()
			return nil
		},
	}
}

func (p *port) resolve(ctx context.Context, address string) (netip.AddrPort, error) {
	candidates, err := endpoint.Resolve(ctx, nil, p.network, address)
	if err != nil {
		return netip.AddrPort{}, &net.OpError{Op: "listen", Net: p.network, Err: err}
	}
	// Package net too takes one address of a name, and prefers IPv4.
	local := candidates[max(0, slices.IndexFunc(candidates, func(a netip.AddrPort) bool { return a.Addr().Is4() }))]
	if local.Addr().IsUnspecified() && p.address == nil {
		local = netip.AddrPortFrom(endpoint.Wildcard(p.network), local.Port())
	}
	return local, nil
}

func (p *port) listenError(local netip.AddrPort, err error) error {
	return &net.OpError{Op: "listen", Net: p.network, Addr: net.TCPAddrFromAddrPort(local), Err: err}
}
