package cm

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// backlog is how many requests wait for Next. Further ones are rejected.
const backlog = 1024

// ErrLoopback is the answer to listening on a loopback address. The kernel
// would take it for a wildcard, and let in peers from every network.
var ErrLoopback = errors.New("a loopback address has no RDMA device")

var errTCPPortTaken = fmt.Errorf("the address covers an iWARP device, which needs the TCP port too: %w", syscall.EADDRINUSE)

// ListenOptions adjust a listener.
type ListenOptions struct {
	// IPv6Only keeps IPv4 peers from a listener on the IPv6 wildcard.
	IPv6Only bool
	// Path is for each of the listener's connections.
	Path PathOptions
}

// A Listener takes requests for connections.
type Listener struct {
	manager *Manager
	id      *id
	home    *netns.Namespace
	bound   binding
	path    PathOptions
}

// Listen listens on an address, which may be a wildcard. Port 0 picks a free
// port. One that is taken gives EADDRINUSE. RoCE's ports are apart from TCP's, but
// iWARP's are not, and a wildcard covers every device.
func (m *Manager) Listen(address netip.AddrPort, options ListenOptions) (*Listener, error) {
	if address.Addr().IsLoopback() {
		return nil, ErrLoopback
	}
	ctx := context.Background()
	id, err := m.channel.createID(ctx)
	if err != nil {
		return nil, err
	}
	l := &Listener{manager: m, id: id, home: netns.Current(), path: options.Path}
	if err := l.listen(ctx, address, options); err != nil {
		_ = l.Close()
		return nil, asRouteError(err)
	}
	return l, nil
}

func (l *Listener) listen(ctx context.Context, address netip.AddrPort, options ListenOptions) error {
	id := l.id
	// Without this option, even the IPv4 wildcard would take IPv6 peers.
	var ownFamilyOnly int32
	if options.IPv6Only || address.Addr().Unmap().Is4() {
		ownFamilyOnly = 1
	}
	if err := id.setOption(ctx, uverbs.CMOptionAFOnly, uverbs.Bytes(&ownFamilyOnly)); err != nil {
		return err
	}
	if err := l.path.apply(ctx, id); err != nil {
		return err
	}

	err := id.bind(ctx, address)
	if errors.Is(err, syscall.EADDRNOTAVAIL) && address.Port() != 0 && l.manager.canBind(address.Addr()) {
		// That errno is also the kernel's word for a clash with a wildcard.
		return &commandError{"bind", syscall.EADDRINUSE}
	} else if err != nil {
		return err
	}

	if l.bound, err = id.binding(ctx); err != nil {
		return err
	}
	if err := id.channel.do(ctx, l.takeEvents); err != nil {
		return err
	}
	listen := uverbs.CMListenRequest{ID: id.number, Backlog: backlog}
	if err = id.command(ctx, "listen", uverbs.CMListen, uverbs.Bytes(&listen), nil); errors.Is(err, syscall.EADDRINUSE) {
		return errTCPPortTaken // the bind has shown that the RDMA port is free
	}
	return err
}

// takeEvents runs on the channel's thread.
func (l *Listener) takeEvents() error {
	l.id.requests = make(chan request, backlog)
	l.id.failover = time.AfterFunc(math.MaxInt64, l.followAddress)
	l.id.failover.Stop()
	return nil
}

// settleTime is ample for the kernel to update its tables of addresses, which it
// does in the background after a failover.
const settleTime = time.Second

// followAddress ends the listener if a failover takes its address to another device.
// Otherwise it must go on, since the process may have lost the right to its port.
func (l *Listener) followAddress() {
	var now binding
	err := l.home.Do(func() (err error) {
		now, err = l.manager.tryBind(l.bound.local.Addr())
		return err
	})
	switch {
	case l.id.ended.Err() != nil:
	case err != nil:
		l.id.failover.Reset(settleTime) // no device has it at present
	case now.deviceIndex != l.bound.deviceIndex:
		l.id.end(ErrAddressMoved)
	}
}

func (i *id) bind(ctx context.Context, address netip.AddrPort) (err error) {
	request := uverbs.CMBindRequest{ID: i.number}
	if request.Addr, request.AddrSize, err = encodeAddress(address); err != nil {
		return err
	}
	return asBindError(i.command(ctx, "bind", uverbs.CMBind, uverbs.Bytes(&request), nil), address)
}

// canBind reports whether some port can be bound on ip.
func (m *Manager) canBind(ip netip.Addr) bool {
	_, err := m.tryBind(ip)
	return err == nil
}

func (m *Manager) tryBind(ip netip.Addr) (bound binding, err error) {
	ctx := context.Background()
	probe, err := m.channel.createID(ctx)
	if err != nil {
		return bound, err
	}
	if err = probe.bind(ctx, netip.AddrPortFrom(ip, 0)); err == nil {
		bound, err = probe.binding(ctx)
	}
	return bound, errors.Join(err, probe.destroy())
}

// DeviceOf returns the device that serves one of the host's own addresses. It
// belongs to the Manager.
func (m *Manager) DeviceOf(ip netip.Addr) (*verbs.Device, error) {
	switch {
	case ip.IsLoopback():
		return nil, ErrLoopback
	case ip.Unmap().IsUnspecified():
		return nil, fmt.Errorf("%w: a wildcard has no one device", ErrNoRoute)
	}
	bound, err := m.tryBind(ip)
	if err != nil {
		return nil, asRouteError(err)
	}
	return m.Device(bound.deviceIndex)
}

// Addr returns the address that the listener is bound to.
func (l *Listener) Addr() netip.AddrPort { return l.bound.local }

// Next waits for a request.
func (l *Listener) Next(ctx context.Context) (*Incoming, error) {
	for ctx.Err() == nil {
		select {
		case request := <-l.id.requests:
			in := &Incoming{Conn: Conn{manager: l.manager, id: request.id, path: l.path, reads: request.reads}, privateData: request.privateData}
			var err error
			if in.binding, err = in.id.binding(ctx); err == nil {
				return in, nil
			}
			if ctx.Err() == nil || !notify(l.id.requests, request) { // or else it is there for the next call
				in.id.abandon() // one request's trouble is not the listener's
			} else if l.id.ended.Err() != nil {
				go l.rejectWaiting() // Close may have missed it
			}
		case <-l.id.ended.Done():
			return nil, context.Cause(l.id.ended)
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// Close frees the port, and rejects the requests that Next has not returned.
func (l *Listener) Close() error {
	l.home.Close()
	defer l.rejectWaiting()
	return l.id.destroy()
}

func (l *Listener) rejectWaiting() {
	for {
		select {
		case request := <-l.id.requests:
			_ = request.id.destroy() // fails only if the manager has done it already
		default:
			return
		}
	}
}
