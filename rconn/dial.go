// Package rconn dials connections that run over RDMA where they can, and over
// TCP or QUIC where they cannot.
//
//	client := &http.Client{Transport: rconn.HTTPTransport()}
//
// The server listens with package listener, or is a C program on librdmacm's
// rsockets. A plain TCP server works too: package fallback then says why the
// connection is not on RDMA.
package rconn

import (
	"cmp"
	"context"
	"errors"
	"net"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/endpoint"
	"github.com/rdmaconn/rdmaconn/internal/quicstream"
	"github.com/rdmaconn/rdmaconn/internal/stream"
)

// answerLimit is how long a peer has to answer if another transport is waiting
// its turn. A host without RDMA never answers, nor one whose firewall drops UDP.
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

// DialContext tries the transports in order, and returns a *Conn, a
// *fallback.QUICConn or a *net.TCPConn. If all fail, the error is that of the last.
//
// They are never raced, because the connection that lost would still reach the
// server's Accept.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	transports, err := d.EffectiveTransports()
	if err = errors.Join(endpoint.CheckNetwork(network), err, d.sizes().Check(), d.path().Check()); err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	if d.Timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.Timeout)
		defer cancel()
	}

	var why *fallback.Reason // of the first transport that has one
	for i, transport := range transports {
		attempt := attempt{Dialer: d, network: network, address: address}
		if i < len(transports)-1 {
			attempt.answerLimit = answerLimit
		}
		var conn net.Conn
		if conn, err = dialers[transport](ctx, attempt); err == nil {
			fallback.Record(conn, why, d.Logger)
			return conn, nil
		}
		if ctx.Err() != nil || errors.Is(err, quicstream.ErrUntrusted) || stream.BeyondLimit(err) {
			break
		}
		why = cmp.Or(why, reasonFor(transport, err))
	}
	return nil, err
}

func reasonFor(failed Transport, err error) *fallback.Reason {
	if failed == QUIC {
		return &fallback.Reason{Cause: fallback.NoQUIC, Err: errors.Unwrap(err)}
	}
	reason, _ := errors.AsType[*fallback.Reason](err)
	return reason
}
