package dial

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"net/netip"
	"slices"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// hooks has the program's Control and httptrace see each address once, however many transports try it.
// It is nil for a dial that has neither.
type hooks struct {
	network string
	control transport.DialControl
	trace   *httptrace.ClientTrace // may be nil

	mu     sync.Mutex // TCP dials both families at once
	visits []*visit
}

// A visit is all that a dial does at one address.
type visit struct {
	remote    netip.AddrPort
	vetted    bool
	forbidden error
	failure   error // the latest
}

// A Forbidden is the failure at an address that the program's Control has turned down.
type Forbidden struct {
	// Err is as package net would give it.
	Err error
}

func (f *Forbidden) Error() string { return f.Err.Error() }

// Unwrap returns Err.
func (f *Forbidden) Unwrap() error { return f.Err }

// newHooks also returns a context under which package net traces only look-ups.
func newHooks(ctx context.Context, options transport.DialOptions) (*hooks, context.Context) {
	trace := httptrace.ContextClientTrace(ctx)
	if trace != nil {
		lookups := &httptrace.ClientTrace{DNSStart: trace.DNSStart, DNSDone: trace.DNSDone, ConnectStart: func(_, _ string) {}}
		ctx = httptrace.WithClientTrace(untraced{ctx}, lookups)
	} else if options.Control.Run == nil {
		return nil, ctx
	}
	return &hooks{network: options.Network, control: options.Control, trace: trace}, ctx
}

// untraced hides a context's trace, to which a new one would be added.
type untraced struct{ context.Context }

func (c untraced) Value(key any) any {
	value := c.Context.Value(key)
	if _, isTrace := value.(*httptrace.ClientTrace); isTrace {
		return nil
	}
	return value
}

func (h *hooks) visit(remote netip.AddrPort) *visit {
	h.mu.Lock()
	if at := slices.IndexFunc(h.visits, func(v *visit) bool { return v.remote == remote }); at >= 0 {
		defer h.mu.Unlock()
		return h.visits[at]
	}
	v := &visit{remote: remote}
	h.visits = append(h.visits, v)
	if h.mu.Unlock(); h.trace != nil && h.trace.ConnectStart != nil {
		h.trace.ConnectStart(h.network, remote.String())
	}
	return v
}

// vet precedes an attempt on any transport but TCP.
func (h *hooks) vet(ctx context.Context, remote netip.AddrPort) error {
	if h == nil {
		return nil
	}
	v := h.visit(remote)
	if !v.vetted {
		v.vetted, v.forbidden = true, h.control.Vet(ctx, h.network, remote)
	}
	if v.forbidden != nil {
		return &Forbidden{v.forbidden}
	}
	return nil
}

// dialTCP leaves Control to the dial, which has the real socket.
func (h *hooks) dialTCP(remote netip.AddrPort, dial func() (net.Conn, error)) (conn net.Conn, _ error) {
	if h == nil {
		return dial()
	}
	v := h.visit(remote)
	if v.forbidden != nil {
		return nil, v.forbidden
	}
	conn, v.failure = dial()
	return conn, v.failure
}

// finish ends the trace of each address. Until the dial is over, any of them may yet answer.
func (h *hooks) finish(ctx context.Context, o Outcome) {
	if h == nil || h.trace == nil || h.trace.ConnectDone == nil {
		return
	}
	var reached netip.AddrPort
	for _, v := range h.visits {
		if v.remote == o.Remote {
			reached = v.remote
			continue
		}
		err := cmp.Or(v.forbidden, v.failure, o.failureAt(v.remote), ctx.Err(), context.Canceled)
		if _, shaped := errors.AsType[*net.OpError](err); !shaped {
			err = &net.OpError{Op: "dial", Net: h.network, Addr: net.TCPAddrFromAddrPort(v.remote), Err: err}
		}
		h.trace.ConnectDone(h.network, v.remote.String(), err)
	}
	if reached.IsValid() {
		h.trace.ConnectDone(h.network, reached.String(), nil)
	}
}

// failureAt returns the last transport's that is known, or nil.
func (o Outcome) failureAt(remote netip.AddrPort) error {
	for _, failure := range slices.Backward(o.Failures) {
		if failure.Remote == remote {
			return failure.Err
		}
	}
	return nil
}
