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

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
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
	// Ports may be nil.
	Ports *trunk.Ports
	// Sizes have been checked.
	Sizes qpstream.Sizes
	// Refused is told of each handshake that fails, and each dialler that breaks the protocol.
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
	trunks      *trunk.Listener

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
	l := &Listener{address: address, options: options, releasePort: func() {}}
	l.trunks = trunk.NewListener(trunk.Options{Window: options.Sizes.ReceiveBuffer, Ports: options.Ports},
		func(_ netip.AddrPort, err error) { options.Refused(err) })
	if !options.PortHeld {
		if l.releasePort, l.address, err = transport.TCPOf(context.Background()).Reserve(address, options.IPv6Only); err != nil {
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
	var handshakes pending
	for ctx.Err() == nil {
		conn, err := l.socket.AcceptUnix()
		if err != nil {
			pause(ctx) // unless we are closing, descriptors or memory have run out
			continue
		}
		bounded, done := handshakes.begin(ctx)
		l.running.Go(func() {
			defer done()
			if err := l.handshake(bounded, conn); err != nil && ctx.Err() == nil {
				l.options.Refused(err)
			}
		})
	}
}

// handshake takes the socket over.
func (l *Listener) handshake(ctx context.Context, conn *net.UnixConn) error {
	// First, so that a stranger cannot keep a place.
	if err := requireSameUser(conn); err != nil {
		return errors.Join(err, conn.Close())
	}
	c, err := readRequest(ctx, conn, l.serves)
	if err != nil {
		refuse(conn, err)
		return errors.Join(err, conn.Close())
	}
	if err = l.trunks.Serve(c, func() { accept(conn, c.segment.ring) }); err != nil {
		refuse(conn, err)
		c.release()
	}
	return err
}

func (l *Listener) serves(dialled netip.AddrPort) error {
	if !slices.Contains(namesServing(dialled), l.name) {
		return fmt.Errorf("the listener on %v does not serve %v", l.address, dialled)
	}
	return requireOwn(dialled.Addr())
}

// Addr returns the address that the listener is bound to.
func (l *Listener) Addr() netip.AddrPort { return l.address }

// Accept returns the next connection, or net.ErrClosed.
func (l *Listener) Accept() (*trunk.Stream, error) { return l.trunks.Accept() }

// Retire frees the name, and leaves Accept the connections that have not been taken.
func (l *Listener) Retire() {
	l.stopHandshakes()
	l.trunks.Retire()
}

func (l *Listener) stopHandshakes() {
	l.stop()
	_ = l.socket.Close() // it has nothing to flush
	l.running.Wait()
}

// Close frees the name and the port, and resets the connections that have not
// been taken.
func (l *Listener) Close() {
	l.stopHandshakes()
	l.trunks.Close()
	l.releasePort()
}
