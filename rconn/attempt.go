package rconn

import (
	"context"
	"errors"
	"net"
	"slices"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/dial"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/transport/quic"
	"github.com/rdmaconn/rdmaconn/internal/transport/rdma"
	"github.com/rdmaconn/rdmaconn/internal/transport/shm"
)

// dialers has a line for each transport: how it takes its turn, and what its failures
// mean to a user.
var dialers = map[Transport]struct {
	prepare func(*attempt) dial.Transport
	explain func(error) *fallback.Reason
}{
	RDMA:  {func(a *attempt) dial.Transport { return a.overRDMA(rdma.RoCEAndInfiniBand) }, rdma.ReasonFor},
	IWARP: {func(a *attempt) dial.Transport { return a.overRDMA(rdma.IWARP) }, rdma.ReasonFor},
	SHM:   {(*attempt).overSHM, shm.ReasonFor},
	QUIC:  {(*attempt).overQUIC, func(err error) *fallback.Reason { return &fallback.Reason{Cause: fallback.NoQUIC, Err: err} }},
	TCP: {(*attempt).overTCP, func(err error) *fallback.Reason {
		return &fallback.Reason{Cause: fallback.NoTCP, Err: errors.Unwrap(err)}
	}},
}

// An attempt is one call of DialContext. It has a copy of the options, because a
// transport can still be at work when that has returned.
type attempt struct {
	Dialer
	network, address string
	transports       []Transport
	host             *rdma.Host
}

func (a *attempt) overTCP() dial.Transport {
	dialer := net.Dialer{KeepAlive: a.KeepAlive, LocalAddr: a.source()}
	return dial.TCP(dialer.DialContext)
}

func (a *attempt) overQUIC() dial.Transport {
	dialer := quic.Dialer{
		Options: quic.Options{TLS: a.TLS, KeepAlive: a.KeepAlive}, Host: a.serverName(), Local: (*net.UDPAddr)(a.LocalAddr),
	}
	return dial.Handshake{Silence: &quic.Silence, Connect: func(ctx context.Context, call *dial.Call) (net.Conn, error) {
		s, err := dialer.Dial(ctx, call)
		if err != nil {
			return nil, err
		}
		return (*fallback.QUICConn)(netconn.New(a.network, string(QUIC), s)), nil
	}}
}

func (a *attempt) overRDMA(family rdma.Family) dial.Transport {
	options := rdma.DialOptions{
		Family: family, Local: a.LocalAddr.AddrPort(), MayBeTCP: slices.Contains(a.transports, TCP),
		KeepAlive: a.KeepAlive, Sizes: a.sizes(), Path: a.path(),
	}
	return dial.Handshake{
		RuleOut: a.host.RuleOut, Silence: a.host.Silence(family),
		Connect: func(ctx context.Context, call *dial.Call) (net.Conn, error) {
			return a.asConn(a.host.Dial(ctx, call, options))
		},
	}
}

func (a *attempt) overSHM() dial.Transport {
	dialer := shm.Dialer{Local: a.LocalAddr.AddrPort(), KeepAlive: a.KeepAlive, Sizes: a.sizes()}
	return dial.Handshake{Connect: func(ctx context.Context, call *dial.Call) (net.Conn, error) {
		return a.asConn(dialer.Dial(ctx, call))
	}}
}

func (a *attempt) asConn(s *qpstream.Stream, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return (*Conn)(netconn.New(a.network, s.Route().Transport, s)), nil
}

func (a *attempt) serverName() string {
	host, _, _ := net.SplitHostPort(a.address)
	return host
}

func (a *attempt) source() net.Addr {
	if a.LocalAddr == nil { // a nil pointer would make an interface that is not nil
		return nil
	}
	return a.LocalAddr
}
