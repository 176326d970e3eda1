package rconn

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/endpoint"
	"github.com/rdmaconn/rdmaconn/internal/quicstream"
	"github.com/rdmaconn/rdmaconn/internal/rdma"
	"github.com/rdmaconn/rdmaconn/internal/shm"
	"github.com/rdmaconn/rdmaconn/internal/stream"
)

// dialers has a line for each transport. A dial that fails returns a
// *net.OpError, and leaves nothing for the server to accept.
var dialers = map[Transport]func(context.Context, attempt) (net.Conn, error){
	RDMA: func(ctx context.Context, a attempt) (net.Conn, error) {
		return dialRDMA(ctx, a, rdma.RoCEAndInfiniBand)
	},
	IWARP: func(ctx context.Context, a attempt) (net.Conn, error) { return dialRDMA(ctx, a, rdma.IWARP) },
	SHM:   dialSHM,
	QUIC:  dialQUIC,
	TCP:   dialTCP,
}

// An attempt is one transport's turn in a dial.
type attempt struct {
	*Dialer
	network, address string
	answerLimit      time.Duration // zero for the last transport
}

func dialTCP(ctx context.Context, a attempt) (net.Conn, error) {
	dialer := net.Dialer{Resolver: a.Resolver, KeepAlive: a.KeepAlive, LocalAddr: a.source()}
	return dialer.DialContext(ctx, a.network, a.address)
}

func dialQUIC(ctx context.Context, a attempt) (net.Conn, error) {
	dialer := quicstream.Dialer{
		Options:  quicstream.Options{TLS: a.TLS, KeepAlive: a.KeepAlive},
		Resolver: a.Resolver, Local: (*net.UDPAddr)(a.LocalAddr), AnswerLimit: a.answerLimit,
	}
	s, err := dialer.Dial(ctx, a.network, a.address)
	if err != nil {
		return nil, a.failure(err)
	}
	return (*fallback.QUICConn)(s), nil
}

func dialRDMA(ctx context.Context, a attempt, family rdma.Family) (net.Conn, error) {
	options := rdma.DialOptions{Family: family, KeepAlive: a.KeepAlive, AnswerLimit: a.answerLimit, Sizes: a.sizes(), Path: a.path()}
	if a.LocalAddr != nil {
		options.Local = a.LocalAddr.AddrPort()
	}
	var lookupErr error
	s, err := rdma.HostOf(ctx).Dial(ctx, func() (remotes []netip.AddrPort, _ error) {
		remotes, lookupErr = endpoint.Resolve(ctx, a.Resolver, a.network, a.address)
		return remotes, lookupErr
	}, options)
	switch {
	case err == nil:
		return (*Conn)(s), nil
	case ctx.Err() != nil:
		return nil, a.failure(ctx.Err())
	case stream.BeyondLimit(err):
		return nil, a.failure(err)
	case lookupErr != nil:
		return nil, a.failure(lookupErr)
	}
	return nil, a.failure(rdma.ReasonFor(err))
}

func dialSHM(ctx context.Context, a attempt) (net.Conn, error) {
	remotes, err := endpoint.Resolve(ctx, a.Resolver, a.network, a.address)
	if err != nil {
		return nil, a.failure(err)
	}
	dialer := shm.Dialer{Local: a.LocalAddr.AddrPort(), AnswerLimit: a.answerLimit, KeepAlive: a.KeepAlive, Sizes: a.sizes()}
	s, err := dialer.Dial(ctx, a.network, remotes)
	switch {
	case err == nil:
		return (*Conn)(s), nil
	case ctx.Err() != nil:
		return nil, a.failure(ctx.Err())
	case stream.BeyondLimit(err):
		return nil, a.failure(err)
	}
	return nil, a.failure(shm.ReasonFor(err))
}

func (a attempt) source() net.Addr {
	if a.LocalAddr == nil { // a nil pointer would make an interface that is not nil
		return nil
	}
	return a.LocalAddr
}

func (a attempt) failure(err error) error {
	failure := &net.OpError{Op: "dial", Net: a.network, Source: a.source(), Err: err}
	if literal, err := netip.ParseAddrPort(a.address); err == nil {
		failure.Addr = net.TCPAddrFromAddrPort(literal)
	}
	return failure
}
