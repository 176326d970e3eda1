package rdma

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/control"
	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/resume"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// This file gives package resume what it needs of the host, when both ends list TCP.

func failover(options transport.Options, peer netip.AddrPort) *resume.Options {
	return &resume.Options{Explain: explainMove, Moved: func(reason error) { options.RecordMove(peer, reason) }}
}

func explainMove(cause error) error {
	if errors.Is(cause, resume.ErrLargePackets) {
		return &fallback.Reason{Cause: fallback.PathMTU, Err: cause}
	}
	return &fallback.Reason{Cause: fallback.PathFailed, Err: cause}
}

// controlSocket implements resume.Socket.
type controlSocket struct {
	net.Conn
	secure.Queues
	tcp          transport.TCPStack
	silenceLimit time.Duration
}

func newControlSocket(conn net.Conn, tcp transport.TCPStack, options transport.Options) controlSocket {
	return controlSocket{conn, secure.QueuesOf(conn), tcp, options.KeepAlive.SilenceLimit()}
}

func (s controlSocket) SetIdle(idle bool) {
	var limit time.Duration
	if idle {
		limit = s.silenceLimit
	}
	_ = s.tcp.SetUserTimeout(s.Conn, limit) // it fails only if that is closed
}

// A redialler makes a trunk's later queue pairs and control connections, as its first dial would.
type redialler struct {
	host      *Host
	options   transport.DialOptions
	port      uint16
	namespace *netns.Namespace
	others    otherAddresses
	// These are set before the trunk starts.
	carrier *resume.Carrier
	prover  *control.Prover
}

// sources keeps to the address that the user has chosen, if any.
func (r *redialler) sources() []netip.Addr {
	if chosen := r.options.Local.AddrPort().Addr().Unmap(); chosen.IsValid() && !chosen.IsUnspecified() {
		return nil
	}
	return r.others.beside(r.carrier.Info().Local.Addr())
}

func (r *redialler) connect(ctx context.Context, path resume.Path, ticket rsocket.Ticket) (qpstream.Raw, error) {
	d := &dial{
		Attempt: transport.SoleAttempt, DialOptions: r.options, host: r.host, remote: netip.AddrPortFrom(path.To, r.port),
		resuming: resumption{ticket, r.carrier.Mutex()},
	}
	if path.From.IsValid() {
		d.Local = net.TCPAddrFromAddrPort(netip.AddrPortFrom(path.From, 0))
	}
	var s *qpstream.Stream
	if err := r.namespace.DoContext(ctx, func() (err error) {
		if err = d.Control.Vet(ctx, "tcp", d.remote); err == nil { // the listener may have named another address
			s, _, err = d.request(ctx)
		}
		return err
	}); err != nil {
		return qpstream.Raw{}, err
	}
	return s.StartRaw(d.KeepAlive.Period(), true), nil
}

func (r *redialler) redial() {
	_ = r.namespace.Do(func() error { // if the namespace has gone, so has the way to the peer
		r.prover.Replace()
		return nil
	})
}

// A resumption is zero unless a queue pair is for a trunk that exists.
type resumption struct {
	ticket rsocket.Ticket
	mutex  *sync.Mutex
}

var errNotResumed = fmt.Errorf("%w: another listener has taken the request to resume a trunk", syscall.EPROTO)

func (r resumption) check(reply rsocket.Hello) error {
	if reply.Extension.Ticket != r.ticket {
		return errNotResumed
	}
	return nil
}

// others implements resume.Offers.Others. Only a wildcard takes requests through other devices.
func (l *Listener) others(dialled netip.Addr) []netip.Addr {
	if !l.address.Addr().Unmap().IsUnspecified() {
		return nil
	}
	return l.otherAddresses.beside(dialled)
}
