package rdma

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// system is the machine that this process runs on.
var system = &Host{}

type hostKey struct{}

// WithHost returns a context under which dials and listens use another machine.
func WithHost(ctx context.Context, host *Host) context.Context {
	return context.WithValue(ctx, hostKey{}, host)
}

// HostOf returns the machine that a context names, or else this one.
func HostOf(ctx context.Context) *Host {
	if host, ok := ctx.Value(hostKey{}).(*Host); ok {
		return host
	}
	return system
}

type bareKey struct{}

// WithoutTrunks returns a context under which dials offer only rsockets, as C does. It lets
// tests have a bare rsocket with this library at both ends.
func WithoutTrunks(ctx context.Context) context.Context {
	return context.WithValue(ctx, bareKey{}, true)
}

// idleLimit is how long a host's devices stay open after their last use. To open a
// card can take most of the time that a dial gives RDMA, so a program that connects
// once a minute should not have to.
const idleLimit = 2 * time.Minute

// A Host makes streams on one machine's devices. It holds no descriptor or
// goroutine once it has had no listener or connection for idleLimit.
type Host struct {
	Verbs  verbs.Host
	pinned atomic.Int64 // bytes, by all of the host's streams

	lastScan  atomic.Int32 // a deviceScan
	selfTests selfTests
	trunks    trunk.Dialer[trunkKey]
	findings  findings

	mu      sync.Mutex
	current *stack
	users   int
	idle    *time.Timer
	unused  chan struct{} // made by Shutdown, and closed by the last user
}

var errBubble = errors.New("a testing/synctest bubble cannot use real devices, only those of package rconntest")

// checkBubble keeps bubbles from this machine's devices, whose goroutines serve the whole process.
func (h *Host) checkBubble() error {
	if h == system && netconn.InBubble() {
		return errBubble
	}
	return nil
}

// acquire returns the stack, which stays open until the matching release.
func (h *Host) acquire() (*stack, error) {
	if err := h.checkBubble(); err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.current == nil {
		// Looking first is cheap, and gives the better reason.
		if _, err := h.devices(); err != nil {
			return nil, err
		}
		kernel := countingKernel{uverbs.Host(h.Verbs).Kernel(), &h.pinned}
		opened, err := openStack(verbs.Host(uverbs.NewHost(kernel)))
		if err != nil {
			return nil, err
		}
		h.current = opened
	}
	h.users++
	return h.current, nil
}

// retain is acquire for a caller who is a user already.
func (h *Host) retain() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.users++
}

func (h *Host) release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.users--; h.users > 0 {
		return
	}
	if h.unused != nil {
		close(h.unused)
		h.unused = nil
	}
	if h.idle == nil {
		h.idle = time.AfterFunc(idleLimit, h.CloseIfIdle)
	} else {
		h.idle.Reset(idleLimit)
	}
}

// Shutdown waits until the host has no listener, connection or dial, and then
// closes its devices at once. One goroutine at a time may call it.
func (h *Host) Shutdown() {
	h.trunks.Retire()
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.users > 0 {
		unused := make(chan struct{})
		h.unused = unused
		h.mu.Unlock()
		<-unused
		h.mu.Lock()
	}
	if h.idle != nil {
		h.idle.Stop()
	}
	if h.current != nil {
		h.current.close()
		h.current = nil
	}
}

// CloseIfIdle closes the host's devices now, unless they are in use.
func (h *Host) CloseIfIdle() {
	h.mu.Lock()
	idle := h.current
	if h.users > 0 || idle == nil {
		h.mu.Unlock()
		return
	}
	// Closing a card is slow. Shutdown waits for it, but a dial opens another stack.
	h.current = nil
	h.users++
	h.mu.Unlock()
	defer h.release()
	idle.close()
}

// A deviceScan is the result of listing the devices.
type deviceScan int32

const (
	notScanned deviceScan = iota
	foundNone
	foundSome
)

// devices returns at least one device, or an error.
func (h *Host) devices() ([]verbs.DeviceInfo, error) {
	devices, err := h.Verbs.Devices()
	if err == nil && len(devices) == 0 {
		err = verbs.ErrNoDevice
	}
	scan := foundSome
	if err != nil {
		scan = foundNone
	}
	h.lastScan.Store(int32(scan))
	return devices, err
}
