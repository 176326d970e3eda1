// Package listener takes RDMA, QUIC and TCP connections on one port number.
//
//	l, err := listener.Listen("tcp", ":8080") // was net.Listen
//	...
//	http.Serve(l, handler)
//
// Clients that dial with package rconn get RDMA, as do those on librdmacm's rsockets if
// Config.Rsockets is set. All others get TCP, as does everyone if the host has no RDMA device. QUIC,
// shm and iWARP are taken only if Config.Transports or RCONN_TRANSPORTS lists them.
package listener

import (
	"context"
	"errors"
	"net"

	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/transports"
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
// If RDMA cannot be had and another transport may be used, that is no error: the
// Listener's Reason says why, and it takes RDMA as soon as it can. The same goes for
// QUIC while another process has the UDP port. But a port that is taken on TCP or
// RDMA is one, and so is an option that is beyond the limit of every device, or a list
// with both iWARP and TCP.
//
// If Control sets SO_REUSEPORT, the kernel shares every dial out among the port's listeners. One
// of them has RDMA, where each connection then gets a trunk of its own, and none has shm or QUIC.
func (c *Config) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	options, listed, err := c.check(network)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	p := newPort(options, transport.TCPOf(ctx))
	p.options.SocketControl = c.Control
	if err := p.bind(ctx, address, listed); err != nil {
		return nil, err
	}
	p.start()
	return newListener(p), nil
}

// check returns what the settings come to.
func (c *Config) check(network string) (transport.Options, []transport.Transport, error) {
	names, err := rconn.Config(*c).EffectiveTransports()
	listed := transports.Named(names)
	options, badSetting := transport.Config[rconn.Transport](*c).Options(network, listed)
	for _, t := range listed {
		if conflict := t.Properties().TCPConflict; conflict != nil && options.WithTCP {
			err = conflict
		}
	}
	return options, listed, errors.Join(transport.CheckNetwork(network), err, badSetting, options.CheckRanges(), secure.CheckServer(c.TLS))
}
