package rdma

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/control"
	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/resume"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// listenOptions adjust a listener.
type listenOptions struct {
	cm.ListenOptions
	Family Family
	// KeepAlive is the period of transport.Options.KeepAlive, and Sizes are as there.
	KeepAlive time.Duration
	Sizes     qpstream.Sizes
	// Control, Rsockets and Ports are as in transport.ListenOptions.
	Control  *control.Port
	Rsockets bool
	Ports    *trunk.Ports
	// TCP is the stack that Control is on, and Shared has the logger and the keep-alive for that.
	TCP    transport.TCPStack
	Shared transport.Options
	// MayStartDown makes listen succeed unless the port is taken, or no device
	// can give the sizes.
	MayStartDown bool
	// AwaitPort has it start down if the port is taken, too.
	AwaitPort bool
	// Refused is told of each handshake that fails.
	Refused func(peer netip.AddrPort, err error)
	// Changed is told when the listener goes down, with the reason, and when it
	// comes up, with nil. It is not told how the listener starts.
	Changed func(*fallback.Reason)
}

// A Listener runs the handshakes of those who dial one address. Whenever it is
// down, as while its device is away, it keeps trying to come up.
type Listener struct {
	host      *Host
	namespace *netns.Namespace // that of listen's caller
	address   netip.AddrPort
	options   listenOptions
	backlog   backlog
	trunks    *trunk.Listener
	streams   chan secure.Carrier // bare rsockets, and the trunks' streams
	down      atomic.Pointer[fallback.Reason]

	offers         resume.Offers
	otherAddresses otherAddresses

	// Once listen has returned, only the goroutine that runs supervise sets these. The
	// first two are set once.
	stack    *stack
	health   *healthCheck
	requests requestSource

	// Handshakes end with retire, and the wait for Accept with stop.
	retire, stop context.CancelFunc
	closed       <-chan struct{}
	unbound      chan struct{} // closed when the port is free for good
	running      sync.WaitGroup
}

// listen listens on an address. The context bounds only the call: if it ends first,
// a listener that may start down does so, and comes up when its device is ready.
func (h *Host) listen(ctx context.Context, address netip.AddrPort, options listenOptions) (*Listener, error) {
	l := &Listener{
		host: h, namespace: netns.Current(), address: address, options: options,
		backlog: newBacklog(h.Verbs.MemlockLimit(), options.Family.footprint(options.Sizes)), streams: make(chan secure.Carrier),
	}
	l.otherAddresses = otherAddresses{host: h, namespace: l.namespace, family: options.Family}
	err := l.refresh(ctx)
	switch {
	case err == nil, l.requests != nil && isOutage(err):
	case !options.MayStartDown, errors.Is(err, syscall.EADDRINUSE) && !options.AwaitPort, qpstream.BeyondLimit(err):
		l.release()
		return nil, err
	}
	if err != nil {
		l.down.Store(whyDown(err))
	}
	if l.requests != nil {
		l.address = l.requests.Addr()
	}
	l.offers.Others = l.others
	var open, active context.Context
	open, l.stop = context.WithCancel(context.Background())
	active, l.retire = context.WithCancel(open)
	l.closed, l.unbound = open.Done(), make(chan struct{})
	trunks := trunkOptions(options.Sizes, options.Shared.KeepAlive)
	trunks.Ports = options.Ports
	l.trunks = trunk.NewListener(trunks, options.Refused)
	l.running.Go(func() { l.supervise(active) })
	l.running.Go(l.passOnStreams)
	return l, nil
}

// refresh binds the port if that is yet to be done, and returns why no connection
// can be taken. It holds on to the stack even if it fails, so that the next try is cheap.
func (l *Listener) refresh(ctx context.Context) error {
	if l.stack == nil {
		if err := l.namespace.Do(l.acquire); err != nil {
			return err
		}
	}
	if l.address.Addr().IsLoopback() {
		return cm.ErrLoopback // without opening a device for nothing
	}
	unhealthy := l.health.run(ctx, l.requests != nil)
	switch port := l.address.Port(); {
	case l.requests != nil:
	case unhealthy == nil, isOutage(unhealthy):
		return cmp.Or(l.bindInNamespace(ctx), unhealthy)
	case port > 0 && port < firstUnprivilegedPort && l.options.MayStartDown && errors.Is(unhealthy, verbs.ErrSelfTest):
		_ = l.bindInNamespace(ctx) // by the time that the device is healthy, the right may be gone
	}
	return unhealthy
}

const firstUnprivilegedPort = 1024

func (l *Listener) acquire() (err error) {
	if l.stack, err = l.host.acquire(); err == nil {
		l.health = &healthCheck{
			host: l.host, stack: l.stack, namespace: l.namespace, ip: l.address.Addr(), family: l.options.Family, sizes: l.options.Sizes,
			ports: map[*verbs.Device]portStatus{},
		}
	}
	return err
}

// bindInNamespace may have to wait for a self-test, since a namespace has one thread.
func (l *Listener) bindInNamespace(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, stuckLimit, errStuck)
	defer cancel()
	return l.namespace.DoContext(ctx, l.bind)
}

func (l *Listener) bind() error {
	devices, err := l.host.devices()
	if err == nil {
		l.requests, err = l.openRequests(devices)
	}
	return err
}

func (l *Listener) unbind() {
	if l.requests != nil {
		_ = l.requests.Close() // it has done its work, or has failed already
		l.requests = nil
	}
}

func (l *Listener) release() {
	l.unbind()
	l.namespace.Close()
	if l.stack != nil {
		l.host.release()
	}
}

// supervise serves while the port is bound, and all the while follows the devices.
func (l *Listener) supervise(ctx context.Context) {
	defer l.release()
	var handshakes sync.WaitGroup
	defer handshakes.Wait()
	defer close(l.unbound)
	defer l.unbind()
	if down := l.Down(); l.address.Addr().IsLoopback() || down != nil && down.Cause == fallback.Unsupported {
		return
	}
	rescan, begun := time.NewTicker(rescanEvery), time.Now()
	defer rescan.Stop()

	var served chan error // nil unless requests are being served
	for ctx.Err() == nil || served != nil {
		if served == nil && l.requests != nil {
			served = make(chan error, 1)
			go func(served chan<- error, from requestSource) { served <- l.serve(ctx, from, &handshakes) }(served, l.requests)
		}
		var closed, checked <-chan struct{}
		if served == nil {
			closed = ctx.Done() // which otherwise comes by way of served
		}
		if l.health != nil && l.health.running != nil {
			checked = l.health.running.done // one that was not waited out
		}
		var rebind <-chan time.Time
		if down := l.Down(); down != nil && down.Cause == fallback.RDMAPortTaken {
			rebind = time.After(transport.BindRetry(begun))
		}
		var err error
		select {
		case <-closed:
		case <-rebind:
			if err = l.bindInNamespace(ctx); err == nil { // alone, as the look at the devices is dear
				err = l.refresh(ctx)
			}
		case err = <-served:
			served = nil
			l.unbind()
		case <-checked:
			err = l.refresh(ctx)
		case <-rescan.C:
			err = l.refresh(ctx)
		}
		if ctx.Err() == nil {
			l.setDown(err)
		}
	}
}

func whyDown(err error) *fallback.Reason {
	if errors.Is(err, syscall.EADDRINUSE) {
		return &fallback.Reason{Cause: fallback.RDMAPortTaken, Err: err}
	}
	return reasonFor(err)
}

func (l *Listener) setDown(err error) {
	var now *fallback.Reason
	if err != nil {
		now = whyDown(err)
	}
	if before := l.down.Swap(now); (before == nil) != (now == nil) {
		l.options.Changed(now)
	}
}

func (l *Listener) serve(ctx context.Context, requests requestSource, handshakes *sync.WaitGroup) error {
	for {
		incoming, err := requests.Next(ctx)
		if err != nil {
			return err
		}
		if err := l.backlog.acquire(ctx); err != nil {
			return errors.Join(err, incoming.Close())
		}
		handshakes.Go(func() {
			defer l.backlog.release()
			l.admit(ctx, incoming)
		})
	}
}

// Addr returns the address that the listener is, or tries to be, bound to.
func (l *Listener) Addr() netip.AddrPort { return l.address }

// Streams gives the connections.
func (l *Listener) Streams() <-chan secure.Carrier { return l.streams }

// Down returns why the listener takes no connections at present, or nil. It follows
// the devices within a few seconds, or a minute if nobody dials and the cure raises no event.
func (l *Listener) Down() *fallback.Reason { return l.down.Load() }

// Retire frees the port, and leaves Streams the connections that have not been taken.
func (l *Listener) Retire() {
	l.retire()
	<-l.unbound
	l.offers.Close()
	l.trunks.Retire()
	go func() {
		l.running.Wait()
		close(l.streams)
	}()
}

// Close frees the port, and resets the connections that have not been taken.
func (l *Listener) Close() {
	l.stop()
	l.offers.Close()
	l.trunks.Close()
	l.running.Wait()
}
