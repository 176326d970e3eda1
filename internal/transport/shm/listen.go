package shm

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
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

const (
	// backlog is how many connections can be in their handshake or waiting to be
	// accepted. Further diallers wait in the kernel, and cost us nothing.
	backlog = 128
	// handshakeLimit is how long a dialler can hold a slot without finishing.
	handshakeLimit = 10 * time.Second
)

var (
	errNameTaken = errors.New("another socket is called")
	errStalled   = errors.New("the peer did not finish its handshake in time")
)

// ListenOptions adjust a listener.
type ListenOptions struct {
	// IPv6Only keeps IPv4 from IPv6's wildcard.
	IPv6Only bool
	// PortHeld says that the caller holds the address's TCP port.
	PortHeld bool
	// KeepAlive is as in qpstream.Stream's Start.
	KeepAlive time.Duration
	// Sizes have been checked.
	Sizes qpstream.Sizes
	// Refused is told of each handshake that fails.
	Refused func(error)
}

// A Listener runs the handshakes of those who dial one address.
type Listener struct {
	address netip.AddrPort
	name    string
	options ListenOptions
	// releasePort does nothing if the caller holds it.
	releasePort func()
	socket      *net.UnixListener
	streams     chan *qpstream.Stream

	stop    context.CancelFunc
	running sync.WaitGroup
}

// Listen listens on an address. It holds the TCP port too, so that the kernel
// chooses and guards it, and so that one address never means two servers.
//
// The error is a *fallback.Reason unless it is about the port or the sizes.
func Listen(address netip.AddrPort, options ListenOptions) (_ *Listener, err error) {
	if err := checkSystem(); err != nil {
		return nil, reasonFor(err)
	}
	if err := checkLimits(options.Sizes); err != nil {
		return nil, err
	}
	l := &Listener{address: address, options: options, releasePort: func() {}, streams: make(chan *qpstream.Stream)}
	if !options.PortHeld {
		if l.releasePort, l.address, err = transport.ReserveTCPPort(address, options.IPv6Only); err != nil {
			return nil, err
		}
	}
	l.name = listenerName(l.address, options.IPv6Only)
	if l.socket, err = net.ListenUnix(socketType, socketNamed(l.name)); err != nil {
		l.releasePort()
		if errors.Is(err, syscall.EADDRINUSE) {
			err = fmt.Errorf("%w %s", errNameTaken, l.name)
		}
		return nil, reasonFor(err)
	}
	var ctx context.Context
	ctx, l.stop = context.WithCancel(context.Background())
	l.running.Go(func() { l.serve(ctx) })
	return l, nil
}

func (l *Listener) serve(ctx context.Context) {
	acquirePool() // spares each lone connection a pool of its own
	defer releasePool()
	for slots := make(chan struct{}, backlog); ctx.Err() == nil; {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		socket, err := l.socket.AcceptUnix()
		if err != nil {
			<-slots
			pause(ctx) // unless we are closing, descriptors or memory have run out
			continue
		}
		l.running.Go(func() {
			defer func() { <-slots }()
			l.admit(ctx, newConnector(socket, listeningSide, l.options.Sizes))
		})
	}
}

func (l *Listener) admit(ctx context.Context, c *connector) {
	s, err := l.handshake(ctx, c)
	if err != nil {
		_ = c.Close() // the handshake's failure says more
		if ctx.Err() == nil {
			l.options.Refused(err)
		}
		return
	}
	c.start(s, l.options.KeepAlive)
	select {
	case l.streams <- s:
	case <-ctx.Done():
		s.Reset()
	}
}

func (l *Listener) handshake(ctx context.Context, c *connector) (*qpstream.Stream, error) {
	// First, so that a stranger cannot keep a slot.
	if err := c.requireSameUser(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, handshakeLimit, errStalled)
	defer cancel()
	return c.answer(ctx, l.serves)
}

func (l *Listener) serves(dialled netip.AddrPort) error {
	if !slices.Contains(namesServing(dialled), l.name) {
		return fmt.Errorf("the listener on %v does not serve %v", l.address, dialled)
	}
	return requireOwn(dialled.Addr())
}

// Addr returns the address that the listener is bound to.
func (l *Listener) Addr() netip.AddrPort { return l.address }

// Streams gives the connections.
func (l *Listener) Streams() <-chan *qpstream.Stream { return l.streams }

// Down returns nil: a listener that has its socket stays up.
func (*Listener) Down() *fallback.Reason { return nil }

// Close frees the name and the port, and resets the connections that have not
// been taken.
func (l *Listener) Close() {
	l.stop()
	_ = l.socket.Close() // it has nothing to flush
	l.running.Wait()
	l.releasePort()
}
