package rdma

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/control"
	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/resume"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/verbs"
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
	// These are set before the trunk starts.
	carrier *resume.Carrier
	prover  *control.Prover
}

func (r *redialler) connect(ctx context.Context, address netip.Addr, ticket rsocket.Ticket) (qpstream.Raw, error) {
	d := &dial{
		Attempt: transport.SoleAttempt, DialOptions: r.options, host: r.host, remote: netip.AddrPortFrom(address, r.port),
		resuming: resumption{ticket, r.carrier.Mutex()},
	}
	var s *qpstream.Stream
	if err := r.namespace.DoContext(ctx, func() (err error) {
		s, _, err = d.request(ctx)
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

// otherAddresses are those of the devices that a wildcard listener takes requests through.
type otherAddresses struct {
	mu    sync.Mutex
	found []deviceAddress
	at    time.Time
}

type deviceAddress struct {
	device *verbs.Device
	ip     netip.Addr
}

// others implements resume.Offers.Others. All of a listener's trunks may be asking, so it looks
// only as often as for devices.
func (l *Listener) others(dialled netip.Addr) (others []netip.Addr) {
	if !l.address.Addr().Unmap().IsUnspecified() {
		return nil
	}
	o := &l.otherAddresses
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.at) >= rescanEvery {
		o.found = nil
		_ = l.namespace.Do(func() error { return l.findAddresses(&o.found) }) // with none, the dialler has its own
		o.at = time.Now()
	}
	var devices []*verbs.Device
	if own := slices.IndexFunc(o.found, func(a deviceAddress) bool { return a.ip == dialled }); own >= 0 {
		devices = append(devices, o.found[own].device)
	}
	for _, a := range o.found {
		if a.ip.Is4() == dialled.Is4() && !slices.Contains(devices, a.device) && len(others) < resume.MaxOffered {
			devices, others = append(devices, a.device), append(others, a.ip)
		}
	}
	return others
}

func (l *Listener) findAddresses(found *[]deviceAddress) error {
	stack, err := l.host.acquire()
	if err != nil {
		return err
	}
	defer l.host.release()
	addresses, err := uverbs.Host(l.host.Verbs).Kernel().Addresses()
	for _, ip := range addresses {
		if !ip.IsGlobalUnicast() {
			continue
		}
		if device, err := stack.DeviceOf(ip); err == nil && familyOf(device.Info()) == l.options.Family {
			*found = append(*found, deviceAddress{device, ip})
		}
	}
	return err
}
