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
	"context"
	"errors"
	"log/slog"
	"net"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/dial"
	"github.com/rdmaconn/rdmaconn/internal/endpoint"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/transport/rdma"
)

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
// *fallback.QUICConn or, unless TLS is set, a *net.TCPConn. If all fail, the error is
// that of the last.
//
// A transport that another follows has 300 ms to get an answer, and more than half
// of the time is left to the last. If that fails too, a request that is still out has
// up to 5 s, or half of the time that is left.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	transports, err := d.EffectiveTransports()
	if err = errors.Join(endpoint.CheckNetwork(network), err, d.sizes().Check(), d.path().Check(), secure.Check(d.TLS)); err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	if d.Timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.Timeout)
		defer cancel()
	}
	a := &attempt{Dialer: *d, network: network, address: address, transports: transports, host: rdma.HostOf(ctx)}

	outcome, err := a.plan().Dial(ctx)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	if outcome.Conn == nil {
		err = a.errorOf(ctx, outcome.Failures)
		a.logFailure(ctx, err, a.reasons(outcome.Failures[:len(outcome.Failures)-1]))
		return nil, err
	}
	conn, err := a.protect(ctx, outcome.Conn)
	if err == nil {
		fallback.Record(conn, a.reasons(outcome.Failures), d.Logger)
	}
	return conn, err
}

func (a *attempt) plan() dial.Plan {
	plan := dial.Plan{
		Network: a.network, Address: a.address, Resolver: a.Resolver, Local: a.LocalAddr.AddrPort().Addr().Unmap(),
		Fatal: isFatal, Discard: netconn.Reset,
	}
	for _, transport := range a.transports {
		plan.Transports = append(plan.Transports, dialers[transport].prepare(a))
	}
	return plan
}

func (a *attempt) protect(ctx context.Context, conn net.Conn) (net.Conn, error) {
	if a.TLS == nil || TransportOf(conn) == QUIC {
		return conn, nil
	}
	protected, err := netconn.Protect(ctx, a.network, conn, secure.Client(a.TLS, a.serverName()))
	if err == nil {
		return protected, nil
	}
	if errors.Is(err, ctx.Err()) {
		err = &interruption{ended: err}
	}
	return nil, &net.OpError{Op: "dial", Net: a.network, Source: a.source(), Addr: conn.RemoteAddr(), Err: err}
}

// logFailure tells of the earlier transports, since the error is only the last one's.
func (a *attempt) logFailure(ctx context.Context, err error, earlier *fallback.Reason) {
	if a.Logger != nil && earlier != nil {
		a.Logger.LogAttrs(ctx, slog.LevelInfo, "dial failed on every transport",
			slog.String("peer", a.address), slog.Any("reason", earlier), slog.Any("error", err))
	}
}
