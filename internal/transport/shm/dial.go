package shm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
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
	// Sizes have been checked.
	Sizes     qpstream.Sizes
	Dedicated bool
	Owner     transport.ControlOwner
}

// A trunkKey is what dials must agree on to share a trunk.
type trunkKey struct {
	Dialer
	remote    netip.AddrPort
	namespace string
	user      int
}

var trunks trunk.Dialer[trunkKey]

func (d Dialer) key(remote netip.AddrPort) trunkKey {
	return trunkKey{d, remote, netns.CurrentID(), os.Geteuid()}
}

// Dial makes one attempt, which goes on with what Open has begun unless that is nil.
func (d Dialer) Dial(ctx context.Context, remote netip.AddrPort, attempt transport.Attempt, begun *trunk.Opening) (*trunk.Stream, error) {
	if err := checkLimits(d.Sizes); err != nil {
		return nil, err
	}
	var p patience
	attempt.Expecting(p.alive)
	attempt.Waiting(errNoAnswer)
	ctx, cancel := context.WithTimeoutCause(ctx, connectLimit, errNoAnswer)
	defer cancel()

	ownPort := d.Local.Port() != 0
	d.Dedicated = d.Dedicated || ownPort
	return trunks.Dial(ctx, d.key(remote), trunk.Request{
		Options: trunk.Options{Window: d.Sizes.ReceiveBuffer, FirstIdleLimit: transport.FirstIdleLimit(d.Owner)}, Attempt: attempt, Dedicated: d.Dedicated, OwnPort: ownPort,
		Alive: p.alive, Begun: begun,
		Connect: func(ctx context.Context) (trunk.Carrier, error) {
			attempt.Expecting(p.alive) // again, if the dial has lost an earlier trunk
			defer p.start()()
			return d.connect(ctx, remote)
		},
		ConnectSpare: func(ctx context.Context) (trunk.Carrier, error) { return d.connect(ctx, remote) },
	})
}

func (d Dialer) connect(ctx context.Context, remote netip.AddrPort) (trunk.Carrier, error) {
	if err := cmp.Or(checkSystem(), requireOwn(remote.Addr())); err != nil {
		return nil, err
	}
	source := d.Local.Addr().Unmap()
	if !source.IsValid() || source.IsUnspecified() {
		source = sourceFor(remote.Addr())
	} else if source.Is4() != remote.Addr().Is4() || requireOwn(source) != nil {
		return nil, fmt.Errorf("%w: %v cannot be dialled from %v", syscall.EADDRNOTAVAIL, remote, source)
	}

	for _, name := range namesServing(remote) {
		conn, local, err := d.dialSocket(ctx, source, name)
		if errors.Is(err, syscall.ECONNREFUSED) {
			continue
		} else if err != nil {
			return nil, err
		}
		c, err := request(ctx, conn, ringFor(d.Sizes, d.Dedicated), local, remote)
		if err != nil {
			_ = conn.Close() // the handshake's failure says more
			return nil, err
		}
		return c, nil
	}
	return nil, errNoListener
}

// dialSocket finds a port to dial from, and waits for room in the listener's queue.
func (d Dialer) dialSocket(ctx context.Context, source netip.Addr, name string) (*net.UnixConn, netip.AddrPort, error) {
	for tries := 1; ctx.Err() == nil; {
		local := netip.AddrPortFrom(source, cmp.Or(d.Local.Port(), anyPort()))
		conn, err := net.DialUnix(socketType, socketNamed(diallerPrefix+local.String()), socketNamed(name))
		switch {
		case errors.Is(err, syscall.EAGAIN):
			pause(ctx) // the kernel has no event for this
		case errors.Is(err, syscall.EADDRINUSE) && d.Local.Port() == 0 && tries < portTries:
			tries++
		default:
			return conn, local, err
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
