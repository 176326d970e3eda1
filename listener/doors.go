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
	"github.com/rdmaconn/rdmaconn/internal/quicstream"
	"github.com/rdmaconn/rdmaconn/internal/rdma"
	"github.com/rdmaconn/rdmaconn/internal/shm"
	"github.com/rdmaconn/rdmaconn/internal/stream"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// openers has a line for each transport. iWARP and RDMA are last because they can
// start without a device, and so without a port of their own choosing.
var openers = []struct {
	transport rconn.Transport
	open      func(ctx context.Context, l *Listener, address string) (door, error)
}{
	{rconn.TCP, openTCP},
	{rconn.SHM, openSHM},
	{rconn.QUIC, openQUIC},
	{rconn.IWARP, openIWARP},
	{rconn.RDMA, openRDMA},
}

// A door is where one transport's connections come in.
type door struct {
	address *net.TCPAddr
	// chosen is the reason for a peer that comes here although RDMA is up. It is
	// empty if the transport is no fallback.
	chosen fallback.Cause
	// next blocks until there is a connection, or the listener closes.
	next  func() arrival
	close func() error
}

type arrival struct {
	conn  net.Conn
	reset func() // for a connection that Accept will never return
	err   error
}

func openTCP(ctx context.Context, l *Listener, address string) (door, error) {
	opened, err := (&net.ListenConfig{KeepAlive: l.config.KeepAlive}).Listen(ctx, l.network, address)
	if err != nil {
		return door{}, err
	}
	tcp := opened.(*net.TCPListener)
	next := func() arrival {
		conn, err := tcp.AcceptTCP()
		if err != nil {
			return arrival{err: err}
		}
		return arrival{conn: conn, reset: func() { _, _ = conn.SetLinger(0), conn.Close() }}
	}
	return door{address: tcp.Addr().(*net.TCPAddr), chosen: fallback.PeerChoseTCP, next: next, close: tcp.Close}, nil
}

// errLeftShut is an opener's word that the listener goes on without its transport.
var errLeftShut = errors.New("the transport is off")

func openSHM(ctx context.Context, l *Listener, address string) (door, error) {
	local, err := l.resolve(ctx, address)
	if err != nil {
		return door{}, err
	}
	shared, err := shm.Listen(local, shm.ListenOptions{
		IPv6Only: l.network == "tcp6", PortHeld: len(l.doors) > 0, KeepAlive: l.config.KeepAlive, Sizes: l.config.sizes(),
		Refused: func(err error) { l.log(slog.LevelWarn, "shm handshake failed", slog.Any("error", err)) },
	})
	// Any user can take a socket's name, and that must not keep a server down.
	switch reason, off := errors.AsType[*fallback.Reason](err); {
	case off && len(l.config.Transports) > 1:
		l.shmOff = reason
		l.log(slog.LevelWarn, "not listening on shm", slog.Any("address", local), slog.Any("reason", reason))
		return door{}, errLeftShut
	case err != nil:
		return door{}, l.listenError(local, err)
	}
	l.shmOff = nil
	return streamDoor(l, shared, func(s *stream.Stream) net.Conn { return (*rconn.Conn)(s) }), nil
}

func openQUIC(ctx context.Context, l *Listener, address string) (door, error) {
	local, err := l.resolve(ctx, address)
	if err != nil {
		return door{}, err
	}
	options := quicstream.Options{TLS: l.config.TLS, KeepAlive: l.config.KeepAlive}
	quic, err := options.Listen(l.network, local, func(peer netip.AddrPort, err error) {
		l.log(slog.LevelWarn, "QUIC handshake failed", slog.Any("peer", peer), slog.Any("error", err))
	})
	if err != nil {
		return door{}, l.listenError(local, err)
	}
	door := streamDoor(l, quic, func(s *quicstream.Stream) net.Conn { return (*fallback.QUICConn)(s) })
	door.chosen = fallback.PeerChoseQUIC
	return door, nil
}

var errIWARPAndTCP = errors.New("cannot listen on both iwarp and tcp: iWARP runs over TCP, and takes the TCP port; " +
	"give each a listener with a port of its own, or fall back to quic")

func openIWARP(ctx context.Context, l *Listener, address string) (door, error) {
	l.iwarpOff = nil
	door, err := l.openDevices(ctx, address, rdma.IWARP, &l.iwarp)
	if reason, off := errors.AsType[*fallback.Reason](err); off && slices.Contains(l.config.Transports, rconn.RDMA) {
		l.iwarpOff = reason
		return door, errLeftShut
	}
	return door, err
}

func openRDMA(ctx context.Context, l *Listener, address string) (door, error) {
	return l.openDevices(ctx, address, rdma.RoCEAndInfiniBand, &l.rdma)
}

// openDevices listens on one family of devices, and keeps the result in opened.
func (l *Listener) openDevices(ctx context.Context, address string, family rdma.Family, opened **rdma.Listener) (door, error) {
	local, err := l.resolve(ctx, address)
	if err != nil {
		return door{}, err
	}
	*opened, err = rdma.HostOf(ctx).Listen(ctx, local, rdma.ListenOptions{
		ListenOptions: cm.ListenOptions{IPv6Only: l.network == "tcp6", Path: l.config.path()},
		Family:        family,
		Sizes:         l.config.sizes(),
		KeepAlive:     l.config.KeepAlive,
		MayStartDown:  len(l.doors) > 0,
		Refused: func(peer netip.AddrPort, err error) {
			l.log(slog.LevelWarn, "RDMA handshake failed", slog.Any("peer", peer), slog.Any("reason", rdma.ReasonFor(err)))
		},
		Changed: func(reason *fallback.Reason) {
			<-l.started
			l.logChange(reason)
		},
	})
	if err != nil {
		if !errors.Is(err, syscall.EADDRINUSE) && !stream.BeyondLimit(err) {
			err = rdma.ReasonFor(err)
		}
		return door{}, l.listenError(local, err)
	}
	return streamDoor(l, *opened, func(s *stream.Stream) net.Conn { return (*rconn.Conn)(s) }), nil
}

// A streamListener is the listening end of one of the library's own transports.
type streamListener[S any] interface {
	Addr() netip.AddrPort
	Streams() <-chan S
	Close()
}

func streamDoor[S interface{ Reset() }](l *Listener, from streamListener[S], asConn func(S) net.Conn) door {
	return door{
		address: net.TCPAddrFromAddrPort(from.Addr()),
		next: func() arrival {
			select {
			case s := <-from.Streams():
				return arrival{conn: asConn(s), reset: s.Reset}
			case <-l.closed:
				return arrival{err: net.ErrClosed}
			}
		},
		close: func() error {
			from.Close()
			return nil
		},
	}
}

func (l *Listener) resolve(ctx context.Context, address string) (netip.AddrPort, error) {
	candidates, err := endpoint.Resolve(ctx, nil, l.network, address)
	if err != nil {
		return netip.AddrPort{}, &net.OpError{Op: "listen", Net: l.network, Err: err}
	}
	// Package net too takes one address of a name, and prefers IPv4.
	local := candidates[max(0, slices.IndexFunc(candidates, func(a netip.AddrPort) bool { return a.Addr().Is4() }))]
	if local.Addr().IsUnspecified() && len(l.doors) == 0 {
		local = netip.AddrPortFrom(endpoint.Wildcard(l.network), local.Port())
	}
	return local, nil
}

func (l *Listener) listenError(local netip.AddrPort, err error) error {
	return &net.OpError{Op: "listen", Net: l.network, Addr: net.TCPAddrFromAddrPort(local), Err: err}
}
