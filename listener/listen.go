// Package listener takes RDMA, QUIC and TCP connections on one port number.
//
//	l, err := listener.Listen("tcp", ":8080") // was net.Listen
//	...
//	http.Serve(l, handler)
//
// Clients that dial with package rconn, or with librdmacm's rsockets, get RDMA.
// All others get TCP, as does everyone if the host has no RDMA device. QUIC,
// shm and iWARP are taken only if Config.Transports or RCONN_TRANSPORTS lists them.
package listener

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/endpoint"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// Config holds the options for listening, which are those of rconn.Config. The
// listener takes all the Transports that it can, whatever their order.
type Config rconn.Config

func (c *Config) sizes() qpstream.Sizes {
	return qpstream.Sizes{
		SendDepth: c.SendDepth, ReceiveDepth: c.ReceiveDepth, InlineSize: c.InlineSize,
		SendBuffer: c.SendBuffer, ReceiveBuffer: c.ReceiveBuffer, PeerMappings: c.PeerMappings,
	}
}

func (c *Config) path() cm.PathOptions {
	return cm.PathOptions{TypeOfService: c.TypeOfService, AckTimeout: c.AckTimeout}
}

// Listen is like net.Listen, for the networks "tcp", "tcp4" and "tcp6". The
// result is a *Listener.
func Listen(network, address string) (net.Listener, error) {
	return new(Config).Listen(context.Background(), network, address)
}

// Listen is like net.ListenConfig's. The context bounds only the call.
//
// If RDMA cannot be had and another transport may be used, that is no error: the
// Listener's Reason says why, and it takes RDMA as soon as it can. The same goes for
// QUIC while another process has the UDP port. But a port that is taken on TCP or
// RDMA is one, and so is an option that is beyond the limit of every device, or a list
// with both iWARP and TCP.
func (c *Config) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	transports, err := rconn.Config(*c).EffectiveTransports()
	if slices.Contains(transports, rconn.IWARP) && slices.Contains(transports, rconn.TCP) {
		err = errIWARPAndTCP
	}
	if err = errors.Join(endpoint.CheckNetwork(network), err, c.sizes().Check(), c.path().Check(), secure.CheckServer(c.TLS)); err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	p := newPort(network, *c)
	p.config.Transports, p.anyPort = transports, wantsAnyPort(address)

	// A port that one transport finds free is taken on another only by coincidence.
	const maxTries = 16
	for try := 1; ; try++ {
		if err = p.openDoors(ctx, address); err == nil {
			break
		}
		again := errors.Is(err, syscall.EADDRINUSE) && p.anyPort && try < maxTries
		if !again {
			p.stop()
		}
		_ = p.closeDoors() // the failure to open says more
		if !again {
			return nil, err
		}
		p.doors, p.address = nil, nil
	}
	if devices, ok := p.devicesDoor(); ok && !devices.isUp() {
		p.logChange(devices.whyDown())
	}
	close(p.started)
	for _, door := range p.doors {
		if !door.isShut() {
			p.pumping.Go(func() { p.pump(door) })
		}
	}
	return newListener(p), nil
}

// headStart is how long the other transports are up before TCP is. A dial that they
// refused just before must find TCP refusing too, or it would stay on TCP for good.
const headStart = 100 * time.Millisecond

// openDoors lets the first transport resolve the address and choose the port. But on a
// port that clients may be dialling already, TCP is only held until the rest are open.
func (p *port) openDoors(ctx context.Context, address string) error {
	wanted := slices.DeleteFunc(slices.Clone(openers), func(o opener) bool { return !slices.Contains(p.config.Transports, o.transport) })
	if tcp, others := wanted[0], wanted[1:]; tcp.transport == rconn.TCP && len(others) > 0 && !p.anyPort {
		// If the port cannot be held, package net is the one to say why.
		if release, err := p.holdTCPPort(ctx, address); err == nil {
			defer release()
			if err := p.openEach(ctx, address, others); err != nil {
				return err
			}
			if slices.ContainsFunc(p.doors, door.isUp) {
				if err := sleep(ctx, headStart); err != nil {
					return p.listenError(p.address.AddrPort(), err)
				}
			}
			release()
			wanted = wanted[:1]
		}
	}
	if err := p.openEach(ctx, address, wanted); err != nil {
		return err
	}
	quic, _ := p.door(rconn.QUIC)
	if why := quic.whyDown(); why != nil && !slices.ContainsFunc(p.doors, door.isUp) {
		return p.listenError(p.address.AddrPort(), why.Err) // there is nothing to serve meanwhile
	}
	return nil
}

func (p *port) holdTCPPort(ctx context.Context, address string) (release func(), err error) {
	local, err := p.resolve(ctx, address)
	if err != nil {
		return nil, err
	}
	if release, local, err = endpoint.HoldPort(local, p.network == "tcp6"); err == nil {
		p.address = net.TCPAddrFromAddrPort(local)
	}
	return release, err
}

func (p *port) openEach(ctx context.Context, address string, openers []opener) error {
	for _, opener := range openers {
		if p.address != nil {
			address = p.address.String()
		}
		door, err := opener.open(ctx, p, address)
		if err != nil {
			return err
		}
		door.transport = opener.transport
		p.doors = append(p.doors, door)
		if p.address == nil || opener.transport == rconn.TCP {
			p.address = door.address
		}
	}
	return nil
}

func sleep(ctx context.Context, period time.Duration) error {
	select {
	case <-time.After(period):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func wantsAnyPort(address string) bool {
	_, service, _ := net.SplitHostPort(address)
	number, err := net.LookupPort("tcp", service)
	return err == nil && number == 0
}

func (p *port) logChange(reason *fallback.Reason) {
	if reason == nil {
		p.log(slog.LevelInfo, "listening on RDMA", slog.Any("address", p.address))
	} else {
		p.log(slog.LevelInfo, "not listening on RDMA", slog.Any("address", p.address), slog.Any("reason", reason))
	}
}

func (p *port) log(level slog.Level, message string, attributes ...slog.Attr) {
	if p.config.Logger != nil {
		p.config.Logger.LogAttrs(context.Background(), level, message, attributes...)
	}
}
