package rdma

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A requestSource is a cm.Listener, or several.
type requestSource interface {
	Addr() netip.AddrPort
	Next(context.Context) (*cm.Incoming, error)
	Close() error
}

// newAddressWait is how long an address that appears later can go unheard.
const newAddressWait = 5 * time.Second

// A wildcard listens on each address of one family's devices. The kernel's own
// cannot leave a device out, and on iWARP would take the TCP port.
type wildcard struct {
	owner    *Listener
	address  netip.AddrPort
	requests chan *cm.Incoming
	ctx      context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup

	bound  map[netip.Addr]*binding
	rescan *time.Ticker
}

// A binding's context ends when it has failed, or its address has gone.
type binding struct {
	ctx  context.Context
	stop context.CancelFunc
}

// openRequests listens on the listener's address, with its family's devices alone.
func (l *Listener) openRequests(devices []verbs.DeviceInfo) (requestSource, error) {
	switch ip := l.address.Addr().Unmap(); {
	case !slices.ContainsFunc(devices, func(device verbs.DeviceInfo) bool { return device.IWARP }):
	case ip.IsUnspecified():
		return l.listenOnEachAddress()
	default:
		device, err := l.stack.DeviceOf(ip)
		if err == nil {
			err = l.options.Family.require(device.Info())
		}
		if err != nil {
			return nil, err
		}
	}
	listener, err := l.stack.Listen(l.address, l.options.ListenOptions)
	if err != nil {
		return nil, err
	}
	return listener, nil
}

func (l *Listener) listenOnEachAddress() (requestSource, error) {
	w := &wildcard{
		owner: l, address: l.address, requests: make(chan *cm.Incoming),
		bound: map[netip.Addr]*binding{}, rescan: time.NewTicker(newAddressWait),
	}
	w.ctx, w.stop = context.WithCancel(context.Background())
	if err := w.update(); len(w.bound) == 0 || errors.Is(err, syscall.EADDRINUSE) {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// update follows the host's addresses. If it leaves none bound, it says why.
func (w *wildcard) update() error {
	addresses, err := uverbs.Host(w.owner.host.Verbs).Kernel().Addresses()
	if err != nil {
		return err
	}
	for ip, b := range w.bound {
		if b.ctx.Err() != nil || !slices.Contains(addresses, ip) {
			b.stop()
			delete(w.bound, ip)
		}
	}
	for _, ip := range addresses {
		if w.bound[ip] == nil && w.covers(ip) {
			err = errors.Join(err, w.bind(ip))
		}
	}
	if len(w.bound) == 0 && err == nil {
		return fmt.Errorf("%w: no device of the transport %s has an address", cm.ErrNoRoute, w.owner.options.Family.Transport())
	}
	return err
}

func (w *wildcard) covers(ip netip.Addr) bool {
	own := w.address.Addr().Unmap()
	if ip.Is4() != own.Is4() && (own.Is4() || w.owner.options.IPv6Only) {
		return false
	}
	device, err := w.owner.stack.DeviceOf(ip)
	return err == nil && familyOf(device.Info()) == w.owner.options.Family
}

// bind lets the first address choose the port, if that is left open.
func (w *wildcard) bind(ip netip.Addr) error {
	listener, err := w.owner.stack.Listen(netip.AddrPortFrom(ip, w.address.Port()), w.owner.options.ListenOptions)
	if err != nil {
		return err
	}
	w.address = netip.AddrPortFrom(w.address.Addr(), listener.Addr().Port())
	b := &binding{}
	b.ctx, b.stop = context.WithCancel(w.ctx)
	w.bound[ip] = b
	w.running.Go(func() {
		defer b.stop()
		defer listener.Close()
		for {
			incoming, err := listener.Next(b.ctx)
			if err != nil {
				return
			}
			select {
			case w.requests <- incoming:
			case <-b.ctx.Done():
				_ = incoming.Close() // which rejects it
			}
		}
	})
	return nil
}

func (w *wildcard) Addr() netip.AddrPort { return w.address }

// Next fails once no address is left.
func (w *wildcard) Next(ctx context.Context) (*cm.Incoming, error) {
	for {
		select {
		case incoming := <-w.requests:
			return incoming, nil
		case <-w.rescan.C:
			if err := w.owner.namespace.DoContext(ctx, w.update); len(w.bound) == 0 {
				return nil, err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (w *wildcard) Close() error {
	w.rescan.Stop()
	w.stop()
	w.running.Wait()
	return nil
}
