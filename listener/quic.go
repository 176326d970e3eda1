package listener

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/transport/quic"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// udpRetry is how often a listener asks again for a UDP port that is taken.
const udpRetry = 250 * time.Millisecond

func openQUIC(ctx context.Context, p *port, address string) (door, error) {
	local, err := p.resolve(ctx, address)
	if err != nil {
		return door{}, err
	}
	opened, err := p.bindQUIC(local)
	// TCP's port is free once a server has stopped listening. QUIC's connections share
	// the listener's socket, so an old server that is draining still has that port.
	if taken, ok := errors.AsType[*quic.PortError](err); ok && !taken.Ours && !p.anyPort {
		return p.awaitUDPPort(local, taken), nil
	} else if err != nil {
		return door{}, p.listenError(local, err)
	}
	return opened, nil
}

func (p *port) bindQUIC(local netip.AddrPort) (door, error) {
	options := quic.Options{TLS: p.config.TLS, KeepAlive: p.config.KeepAlive}
	server, err := options.Listen(p.network, local, func(peer netip.AddrPort, err error) {
		p.log(slog.LevelWarn, "QUIC handshake failed", slog.Any("peer", peer), slog.Any("error", err))
	})
	if err != nil {
		return door{}, err
	}
	door := streamDoor(p, server, func(s *quic.Stream) net.Conn {
		return (*fallback.QUICConn)(netconn.New(p.network, string(rconn.QUIC), s))
	})
	door.chosen = fallback.PeerChoseQUIC
	return door, nil
}

// awaitUDPPort returns a door that opens when the port is free.
func (p *port) awaitUDPPort(local netip.AddrPort, taken error) door {
	var (
		opened  door // for the others to read once settled is closed
		down    atomic.Pointer[fallback.Reason]
		settled = make(chan struct{})
	)
	down.Store(&fallback.Reason{Cause: fallback.QUICPortTaken, Err: taken})
	p.log(slog.LevelWarn, "not listening on QUIC", slog.Any("address", local), slog.Any("reason", down.Load()))
	ctx, stop := context.WithCancel(context.Background())
	namespace := netns.Current()
	go func() {
		defer close(settled)
		defer namespace.Close()
		for sleep(ctx, udpRetry) == nil {
			err := namespace.Do(func() (err error) {
				opened, err = p.bindQUIC(local)
				return err
			})
			if err == nil {
				down.Store(nil)
				p.log(slog.LevelInfo, "listening on QUIC", slog.Any("address", local))
				return
			}
			down.Store(&fallback.Reason{Cause: fallback.QUICPortTaken, Err: err})
		}
	}()
	return door{
		address: net.TCPAddrFromAddrPort(local), chosen: fallback.PeerChoseQUIC, down: down.Load,
		next: func() (net.Conn, error) {
			if <-settled; opened.next == nil {
				return nil, net.ErrClosed
			}
			return opened.next()
		},
		close: func() error {
			stop()
			if <-settled; opened.close == nil {
				return nil
			}
			return opened.close()
		},
	}
}
