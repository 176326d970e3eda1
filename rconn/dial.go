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
	"slices"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/dial"
	"github.com/rdmaconn/rdmaconn/internal/logging"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/transports"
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

	// Control is as in net.Dialer. It is called in every dial, before a packet of any transport
	// goes to an address, and its error forbids that address. For another transport than TCP it gets a TCP socket
	// that never connects, so the options that it sets apply only to TCP. It is also called, at any time, for a
	// trunk's control connections and for the further addresses that a failover tries.
	//
	// A Dialer that has one shares trunks only with itself, and not even with a copy. So keep it, and
	// do not make one for each dial.
	Control func(network, address string, c syscall.RawConn) error
	// ControlContext replaces Control if it is set. The context has the values of the dial, or of the
	// one that made the trunk.
	ControlContext func(ctx context.Context, network, address string, c syscall.RawConn) error
	// KeepAliveConfig replaces that of Config if its Enable is set.
	KeepAliveConfig net.KeepAliveConfig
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
// The name is looked up once. A transport that another follows has 300 ms to find the
// peer and get an answer, and up to 700 ms more if it must first open and test its
// device. On RDMA it has up to 10 s while this process is too busy to hear an answer.
// It goes to the name's next address when one fails or has had its share of
// that time. An address and port that stayed silent are not waited for during the next
// minute, unless a late answer comes. TCP goes through the addresses as net.Dialer
// does, with Happy Eyeballs.
//
// Three fifths of a deadline are left to the last transport. If that fails too, a
// request that is still unanswered has until 5 s after it was made, or half of the time
// that is left. Where no fallback is allowed, the error holds the *fallback.Reason, even
// if it is a timeout.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	plan, err := d.plan(ctx, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	if d.Timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.Timeout)
		defer cancel()
	}

	outcome, err := plan.Dial(ctx)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	if outcome.Conn == nil {
		err = plan.errorOf(ctx, outcome.Failures)
		plan.logFailure(ctx, err, outcome.Failures[:len(outcome.Failures)-1])
		return nil, err
	}
	conn := outcome.Conn
	if ours := netconn.WithInPlace(conn); ours != nil {
		conn = (*Conn)(ours)
	}
	if used := plan.Transports[len(outcome.Failures)]; plan.TLS != nil && !used.Properties().Encrypted {
		if conn, err = plan.protect(ctx, conn); err != nil {
			return nil, err
		}
	}
	plan.Register(conn, plan.reasons(outcome.Failures))
	return conn, nil
}

// A dialPlan is one call of DialContext. It has a copy of the options, because a
// transport can still be at work when that has returned.
type dialPlan struct{ dial.Plan }

// plan checks the options.
func (d *Dialer) plan(ctx context.Context, network, address string) (*dialPlan, error) {
	names, err := d.EffectiveTransports()
	listed := transports.Named(names)
	config := d.Config
	if d.KeepAliveConfig.Enable {
		config.KeepAliveConfig = d.KeepAliveConfig
	}
	options, badSetting := transport.Config[Transport](config).Options(network, listed)
	if err = errors.Join(transport.CheckNetwork(network), err, badSetting, options.CheckRanges(), secure.Check(d.TLS)); err != nil {
		return nil, err
	}
	plan := &dialPlan{dial.Plan{Resolver: d.Resolver, Transports: listed}}
	plan.DialOptions = transport.DialOptions{Options: options, Address: address, Control: d.control(ctx)}
	if local := d.LocalAddr; local != nil {
		plan.Local = &net.TCPAddr{IP: slices.Clone(local.IP), Port: local.Port, Zone: local.Zone}
	}
	return plan, nil
}

// protect runs TLS's handshake.
func (p *dialPlan) protect(ctx context.Context, conn net.Conn) (net.Conn, error) {
	protected, err := netconn.Protect(ctx, p.Network, conn, secure.Client(p.TLS, p.Host()))
	if err == nil {
		return protected, nil
	}
	if errors.Is(err, ctx.Err()) {
		err = &interruption{ended: err}
	}
	return nil, &net.OpError{Op: "dial", Net: p.Network, Source: p.Source(), Addr: conn.RemoteAddr(), Err: err}
}

// logFailure tells of the earlier transports, since the error is only the last one's.
func (p *dialPlan) logFailure(ctx context.Context, err error, earlier []dial.Failure) {
	if p.Logger != nil && len(earlier) > 0 {
		logging.Log(ctx, p.Logger, logging.Event{Level: slog.LevelInfo, Message: "dial failed on every transport", Attributes: []slog.Attr{
			slog.String("peer", p.Address), slog.Any("reason", p.reasons(earlier)), slog.Any("error", err),
		}})
	}
}
