package shm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

const (
	// connectLimit stands in for the kernel's limit on a TCP dial.
	connectLimit = 2 * time.Minute
	// portTries finds a free port unless nearly all are taken.
	portTries = 256
)

var (
	errNoListener = fmt.Errorf("%w: nobody listens for shm on that address", transport.ErrNoListener)
	errNoAnswer   = fmt.Errorf("%w: the listener is stopped, or its backlog is full", syscall.ETIMEDOUT)
)

// A Dialer holds the options of a dial.
type Dialer struct {
	// Local is the address to dial from, of which any part may be left open.
	Local netip.AddrPort
	// KeepAlive is as in qpstream.Stream's Start.
	KeepAlive time.Duration
	// Sizes have been checked.
	Sizes qpstream.Sizes
}

// Dial makes one attempt.
func (d Dialer) Dial(ctx context.Context, remote netip.AddrPort, attempt transport.Attempt) (*qpstream.Stream, error) {
	if err := cmp.Or(checkSystem(), checkLimits(d.Sizes)); err != nil {
		return nil, err
	}
	attempt.Waiting(errNoAnswer)
	ctx, cancel := context.WithTimeoutCause(ctx, connectLimit, errNoAnswer)
	defer cancel()

	if err := requireOwn(remote.Addr()); err != nil {
		return nil, err
	}
	source := d.Local.Addr().Unmap()
	if !source.IsValid() || source.IsUnspecified() {
		source = sourceFor(remote.Addr())
	} else if source.Is4() != remote.Addr().Is4() || requireOwn(source) != nil {
		return nil, fmt.Errorf("%w: %v cannot be dialled from %v", syscall.EADDRNOTAVAIL, remote, source)
	}

	for _, name := range namesServing(remote) {
		socket, local, err := d.connect(ctx, source, name)
		if errors.Is(err, syscall.ECONNREFUSED) {
			continue
		} else if err != nil {
			return nil, err
		}
		c := newConnector(socket, diallingSide, d.Sizes)
		c.local, c.remote = local, remote
		s, err := c.request(ctx, attempt.Claim)
		if err != nil {
			_ = c.Close() // the handshake's failure says more
			return nil, err
		}
		c.start(s, d.KeepAlive)
		return s, nil
	}
	return nil, errNoListener
}

// connect finds a port to dial from, and waits for room in the listener's queue.
func (d Dialer) connect(ctx context.Context, source netip.Addr, name string) (*net.UnixConn, netip.AddrPort, error) {
	for tries := 1; ctx.Err() == nil; {
		local := netip.AddrPortFrom(source, cmp.Or(d.Local.Port(), anyPort()))
		socket, err := net.DialUnix(socketType, socketNamed(diallerPrefix+local.String()), socketNamed(name))
		switch {
		case errors.Is(err, syscall.EAGAIN):
			pause(ctx) // the kernel has no event for this
		case errors.Is(err, syscall.EADDRINUSE) && d.Local.Port() == 0 && tries < portTries:
			tries++
		default:
			return socket, local, err
		}
	}
	return nil, netip.AddrPort{}, context.Cause(ctx)
}

// pause waits for a shortage to pass.
func pause(ctx context.Context) {
	select {
	case <-time.After(20 * time.Millisecond):
	case <-ctx.Done():
	}
}
