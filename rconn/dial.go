// Package rconn dials connections that run over RDMA where they can, and over
// TCP where they cannot.
//
//	client := &http.Client{Transport: &http.Transport{DialContext: rconn.DialContext}}
//
// The server listens with package listener, or is a C program on librdmacm's
// rsockets. A plain TCP server works too: package fallback then says why the
// connection is not on RDMA.
package rconn

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/endpoint"
	"github.com/rdmaconn/rdmaconn/internal/rdma"
)

// answerLimit is how long a peer has to answer over RDMA if another transport is
// waiting its turn. A host without RDMA never answers.
const answerLimit = 300 * time.Millisecond

// A Dialer holds the options for dialling. The zero value works.
type Dialer struct {
	Config
	// Timeout bounds a whole dial, over all transports. If it is zero, only the
	// context and the kernel do.
	Timeout time.Duration
	// LocalAddr is the address to dial from. If it is nil, the route chooses.
	LocalAddr *net.TCPAddr
	// Resolver looks names up. If it is nil, net.DefaultResolver does.
	Resolver *net.Resolver
}

// Dial is like net.Dial, for the networks "tcp", "tcp4" and "tcp6".
func Dial(network, address string) (net.Conn, error) {
	return new(Dialer).Dial(network, address)
}

// DialContext is like Dial. The context bounds only the dial.
func DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return new(Dialer).DialContext(ctx, network, address)
}

// Dial is DialContext without a context.
func (d *Dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(context.Background(), network, address)
}

// DialContext tries the transports in order, and returns a *Conn or a
// *net.TCPConn. If all fail, the error is that of the last.
//
// They are never raced, because the connection that lost would still reach the
// server's Accept.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	transports, err := d.EffectiveTransports()
	if err = errors.Join(endpoint.CheckNetwork(network), err); err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	if d.Timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.Timeout)
		defer cancel()
	}

	var conn net.Conn
	tcp := fallback.TCP{Logger: d.Logger}
	for i, transport := range transports {
		switch transport {
		case RDMA:
			conn, err = d.dialRDMA(ctx, network, address, i < len(transports)-1)
			tcp.Why, _ = errors.AsType[*fallback.Reason](err)
		case TCP:
			conn, err = tcp.Dial(ctx, d.netDialer(), network, address)
		}
		if err == nil || ctx.Err() != nil {
			break
		}
	}
	return conn, err
}

func (d *Dialer) netDialer() *net.Dialer {
	dialer := &net.Dialer{Resolver: d.Resolver, KeepAlive: d.KeepAlive}
	if d.LocalAddr != nil { // a nil pointer would make an interface that is not nil
		dialer.LocalAddr = d.LocalAddr
	}
	return dialer
}

func (d *Dialer) dialRDMA(ctx context.Context, network, address string, hasFallback bool) (net.Conn, error) {
	options := rdma.DialOptions{KeepAlive: d.KeepAlive}
	if hasFallback {
		options.AnswerLimit = answerLimit
	}
	failure := &net.OpError{Op: "dial", Net: network, Source: d.netDialer().LocalAddr}
	if literal, err := netip.ParseAddrPort(address); err == nil {
		failure.Addr = net.TCPAddrFromAddrPort(literal)
	}
	if d.LocalAddr != nil {
		options.Local = d.LocalAddr.AddrPort()
	}

	var lookupErr error
	s, err := rdma.HostOf(ctx).Dial(ctx, func() (remotes []netip.AddrPort, _ error) {
		remotes, lookupErr = endpoint.Resolve(ctx, d.Resolver, network, address)
		return remotes, lookupErr
	}, options)
	switch {
	case err == nil:
		return (*Conn)(s), nil
	case ctx.Err() != nil:
		failure.Err = ctx.Err()
	case lookupErr != nil:
		failure.Err = lookupErr
	default:
		failure.Err = rdma.ReasonFor(err)
	}
	return nil, failure
}
