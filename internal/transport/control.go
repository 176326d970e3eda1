package transport

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"
	"weak"
)

// A ControlFunc is net.Dialer's ControlContext.
type ControlFunc = func(ctx context.Context, network, address string, c syscall.RawConn) error

// A DialControl is the user's say in a dial. Programs forbid addresses with it, so no packet may
// go to one that it has not passed. The zero value passes all.
type DialControl struct {
	// Run is called with each TCP socket of the dial and of its trunk, before that connects.
	Run ControlFunc
	// Owner tells dialers apart, which share no trunks if they have a Run.
	Owner ControlOwner
}

// A ControlOwner points into a dialer, and does not keep it alive.
type ControlOwner = weak.Pointer[ControlFunc]

var errVetted = errors.New("the socket was only for a look")

// Vet asks about an address that another transport than TCP is to dial. Run gets a TCP socket
// that never connects. The error is a *net.OpError.
func (c DialControl) Vet(ctx context.Context, network string, remote netip.AddrPort) error {
	if c.Run == nil {
		return nil
	}
	dialer := net.Dialer{ControlContext: func(ctx context.Context, network, address string, socket syscall.RawConn) error {
		if err := c.Run(ctx, network, address, socket); err != nil {
			return err
		}
		return errVetted
	}}
	if _, err := dialer.DialContext(ctx, network, remote.String()); !errors.Is(err, errVetted) {
		return err
	}
	return nil
}

// FirstIdleLimit is as in trunk.Options. A program may make a dialer for each dial, and their
// trunks must not pile up.
func FirstIdleLimit(owner ControlOwner) time.Duration {
	if owner == (ControlOwner{}) {
		return 0
	}
	return time.Second
}
