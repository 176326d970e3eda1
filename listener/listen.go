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

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/endpoint"
	"github.com/rdmaconn/rdmaconn/internal/stream"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// Config holds the options for listening, which are those of rconn.Config. The
// listener takes all the Transports that it can, whatever their order.
type Config rconn.Config

func (c *Config) sizes() stream.Sizes {
	return stream.Sizes{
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
// Listener's Reason says why, and it takes RDMA as soon as it can. But a port
// that is taken on any of the transports is one, and so is an option that is
// beyond the limit of every device, or a list with both iWARP and TCP.
func (c *Config) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	transports, err := rconn.Config(*c).EffectiveTransports()
	if slices.Contains(transports, rconn.IWARP) && slices.Contains(transports, rconn.TCP) {
		err = errIWARPAndTCP
	}
	if err = errors.Join(endpoint.CheckNetwork(network), err, c.sizes().Check(), c.path().Check()); err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	l := newListener(network, *c)
	l.config.Transports = transports

	// A port that one transport finds free is taken on another only by coincidence.
	const maxTries = 16
	for try := 1; ; try++ {
		if err = l.openDoors(ctx, address); err == nil {
			break
		}
		_ = l.closeDoors() // the failure to open says more
		if !errors.Is(err, syscall.EADDRINUSE) || !wantsAnyPort(address) || try == maxTries {
			return nil, err
		}
	}
	if reason := l.Reason(); reason != nil && reason != l.shmOff {
		l.logChange(reason)
	}
	close(l.started)
	for _, door := range l.doors {
		l.pumping.Go(func() { l.pump(door) })
	}
	return l, nil
}

// openDoors lets the first transport resolve the address and choose the port.
func (l *Listener) openDoors(ctx context.Context, address string) error {
	for _, opener := range openers {
		if !slices.Contains(l.config.Transports, opener.transport) {
			continue
		}
		door, err := opener.open(ctx, l, address)
		if errors.Is(err, errLeftShut) {
			continue
		} else if err != nil {
			return err
		}
		l.doors = append(l.doors, door)
		l.address = l.doors[0].address
		address = l.address.String()
	}
	return nil
}

func wantsAnyPort(address string) bool {
	_, service, _ := net.SplitHostPort(address)
	port, err := net.LookupPort("tcp", service)
	return err == nil && port == 0
}

func (l *Listener) logChange(reason *fallback.Reason) {
	if reason == nil {
		l.log(slog.LevelInfo, "listening on RDMA", slog.Any("address", l.address))
	} else {
		l.log(slog.LevelInfo, "not listening on RDMA", slog.Any("address", l.address), slog.Any("reason", reason))
	}
}

func (l *Listener) log(level slog.Level, message string, attributes ...slog.Attr) {
	if l.config.Logger != nil {
		l.config.Logger.LogAttrs(context.Background(), level, message, attributes...)
	}
}
