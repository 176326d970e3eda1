package rdma

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/stream"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// ListenOptions adjust a listener.
type ListenOptions struct {
	cm.ListenOptions
	Family Family
	// KeepAlive and Sizes are as in DialOptions.
	KeepAlive time.Duration
	Sizes     stream.Sizes
	// MayStartDown makes Listen succeed unless the port is taken, or no device
	// can give the sizes.
	MayStartDown bool
	// Refused is told of each handshake that fails.
	Refused func(peer netip.AddrPort, err error)
	// Changed is told when the listener goes down, with the reason, and when it
	// comes up, with nil. It is not told how the listener starts.
	Changed func(*fallback.Reason)
}

// A Listener runs the handshakes of those who dial one address. Whenever it is
// down, as while its device is away, it keeps trying to come up.
type Listener struct {
	host    *Host
	address netip.AddrPort
	options ListenOptions
	backlog backlog
	streams chan *stream.Stream
	down    atomic.Pointer[fallback.Reason]

	// Once Listen has returned, only the goroutine that runs keep touches these.
	stack    *stack
	requests requestSource

	stop    context.CancelFunc
	running sync.WaitGroup
}

// Listen listens on an address. The context bounds only the call.
func (h *Host) Listen(ctx context.Context, address netip.AddrPort, options ListenOptions) (*Listener, error) {
	l := &Listener{
		host: h, address: address, options: options,
		backlog: newBacklog(h.Verbs.MemlockLimit(), options.Family.footprint(options.Sizes)), streams: make(chan *stream.Stream),
	}
	if err := l.bind(ctx); err == nil {
		l.address = l.requests.Addr()
	} else if options.MayStartDown && !errors.Is(err, syscall.EADDRINUSE) && !stream.BeyondLimit(err) {
		l.down.Store(ReasonFor(err))
	} else {
		l.releaseStack()
		return nil, err
	}
	var open context.Context
	open, l.stop = context.WithCancel(context.Background())
	l.running.Go(func() { l.keep(open) })
	return l, nil
}

// bind holds on to the stack even if it fails, so that the next try is cheap.
func (l *Listener) bind(ctx context.Context) (err error) {
	if l.stack == nil {
		if l.stack, err = l.host.acquire(); err != nil {
			return err
		}
	}
	if l.address.Addr().IsLoopback() {
		return cm.ErrLoopback // without opening a device for nothing
	}
	devices, err := l.host.devices()
	if err != nil {
		return err
	}
	if err = l.openDevices(ctx, devices); err == nil {
		l.requests, err = l.openRequests(devices)
	}
	return err
}

func (l *Listener) releaseStack() {
	if l.stack != nil {
		l.host.release()
	}
}

// openDevices fails if no device can be used. It also spares the first dialler
// the wait, and opens the files while a server still has its privileges.
func (l *Listener) openDevices(ctx context.Context, all []verbs.DeviceInfo) error {
	devices, err := l.options.Family.among(all)
	usable := false
	for _, device := range devices {
		failure := l.openDevice(ctx, device)
		usable = usable || failure == nil
		err = errors.Join(err, failure)
	}
	if usable {
		return nil
	}
	return err
}

func (l *Listener) openDevice(ctx context.Context, info verbs.DeviceInfo) error {
	device, err := l.stack.Device(info.Index)
	if err != nil {
		return err
	}
	if err := l.host.checkLimits(device, l.options.Sizes); err != nil {
		return err
	}
	err = l.host.requireSelfTest(ctx, device)
	if errors.Is(err, verbs.ErrMemlock) || errors.Is(err, verbs.ErrNoPort) {
		return nil // these pass, and the first request runs the test again
	}
	return err
}

func (l *Listener) keep(ctx context.Context) {
	defer l.releaseStack()
	if down := l.Down(); l.address.Addr().IsLoopback() || down != nil && down.Cause == fallback.Unsupported {
		return
	}
	var handshakes sync.WaitGroup
	defer handshakes.Wait()
	for {
		if l.requests != nil {
			err := l.serve(ctx, &handshakes)
			_ = l.requests.Close() // it has done its work, or has failed already
			if l.requests = nil; ctx.Err() == nil {
				l.note(err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(lookAgainEvery):
			l.note(l.bind(ctx))
		}
	}
}

func (l *Listener) note(err error) {
	var now *fallback.Reason
	if err != nil {
		now = ReasonFor(err)
	}
	if before := l.down.Swap(now); (before == nil) != (now == nil) {
		l.options.Changed(now)
	}
}

func (l *Listener) serve(ctx context.Context, handshakes *sync.WaitGroup) error {
	for {
		incoming, err := l.requests.Next(ctx)
		if err != nil {
			return err
		}
		if err := l.backlog.enter(ctx); err != nil {
			return errors.Join(err, incoming.Close())
		}
		handshakes.Go(func() {
			defer l.backlog.leave()
			l.admit(ctx, incoming)
		})
	}
}

// Addr returns the address that the listener is, or tries to be, bound to.
func (l *Listener) Addr() netip.AddrPort { return l.address }

// Streams gives the connections.
func (l *Listener) Streams() <-chan *stream.Stream { return l.streams }

// Down returns why the listener takes no connections at present, or nil.
func (l *Listener) Down() *fallback.Reason { return l.down.Load() }

// Close frees the port, and resets the connections that have not been taken.
func (l *Listener) Close() {
	l.stop()
	l.running.Wait()
}
