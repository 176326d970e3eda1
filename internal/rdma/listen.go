package rdma

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/stream"
	"github.com/rdmaconn/rdmaconn/verbs"
)

const (
	// backlog is how many connections can be in their handshake or waiting to be
	// taken. Further requests wait in the connection manager, where they pin nothing.
	backlog = 128
	// handshakeLimit is how long a dialler has to confirm our reply.
	handshakeLimit = 10 * time.Second
)

// A Listener runs the handshakes of those who dial one address.
type Listener struct {
	host     *Host
	stack    *stack
	requests *cm.Listener
	refused  func(peer netip.AddrPort, err error)
	streams  chan *stream.Stream

	stop    context.CancelFunc
	running sync.WaitGroup
	err     error // why streams is closed
}

// Listen listens on an address. It calls refused for each handshake that fails.
func (h *Host) Listen(
	address netip.AddrPort, options cm.ListenOptions, refused func(peer netip.AddrPort, err error),
) (*Listener, error) {
	stack, err := h.acquire()
	if err != nil {
		return nil, err
	}
	l := &Listener{host: h, stack: stack, refused: refused, streams: make(chan *stream.Stream)}
	if err = l.openDevices(); err == nil {
		l.requests, err = stack.Listen(address, options)
	}
	if err != nil {
		h.release()
		return nil, err
	}
	var ctx context.Context
	ctx, l.stop = context.WithCancel(context.Background())
	l.running.Go(func() { l.serve(ctx) })
	return l, nil
}

// openDevices fails if no device can be used. It also spares the first dialler
// the wait, and opens the files while a server still has its privileges.
func (l *Listener) openDevices() error {
	devices, err := l.host.devices()
	usable := false
	for _, device := range devices {
		failure := l.openDevice(device)
		usable = usable || failure == nil
		err = errors.Join(err, failure)
	}
	if usable {
		return nil
	}
	return err
}

func (l *Listener) openDevice(info verbs.DeviceInfo) error {
	device, err := l.stack.Device(info.Index)
	if err != nil {
		return err
	}
	err = l.host.requireSelfTest(context.Background(), device)
	if errors.Is(err, verbs.ErrMemlock) || errors.Is(err, verbs.ErrNoPort) {
		return nil // these pass, and the first request runs the test again
	}
	return err
}

// Addr returns the address that the listener is bound to.
func (l *Listener) Addr() netip.AddrPort { return l.requests.Addr() }

// Streams gives the connections. It is closed when no more can come, and Err
// then says why.
func (l *Listener) Streams() <-chan *stream.Stream { return l.streams }

// Err is valid once Streams is closed.
func (l *Listener) Err() error { return l.err }

func (l *Listener) serve(ctx context.Context) {
	var handshakes sync.WaitGroup
	defer close(l.streams)
	defer handshakes.Wait()

	places := make(chan struct{}, backlog)
	for {
		places <- struct{}{} // once ctx ends, every handshake gives its place up
		incoming, err := l.requests.Next(ctx)
		if err != nil {
			l.err = err
			return
		}
		handshakes.Go(func() {
			defer func() { <-places }()
			l.admit(ctx, incoming)
		})
	}
}

func (l *Listener) admit(ctx context.Context, incoming *cm.Incoming) {
	connector := l.host.newConnector(&incoming.Conn)
	s, err := l.handshake(ctx, incoming, connector)
	if err != nil {
		// Neither matters if the peer has gone, or has been answered already.
		_ = incoming.Reject(refusalFor(err).Marshal())
		_ = connector.Close()
		if ctx.Err() == nil {
			l.refused(incoming.RemoteAddr(), err)
		}
		return
	}
	s.Start()
	select {
	case l.streams <- s:
	case <-ctx.Done():
		s.Reset()
	}
}

func (l *Listener) handshake(ctx context.Context, incoming *cm.Incoming, connector *connector) (*stream.Stream, error) {
	// First, so that a stranger's request pins nothing.
	peer, err := rsocket.ParseHello(incoming.PrivateData())
	if err != nil {
		return nil, err
	}
	s, err := connector.openStream(ctx, l.stack)
	if err != nil {
		return nil, err
	}
	s.Meet(peer)

	ctx, cancel := context.WithTimeout(ctx, handshakeLimit)
	defer cancel()
	if err := incoming.Accept(ctx, s.Hello().Marshal()); err != nil {
		s.Abandon()
		return nil, err
	}
	return s, nil
}

// Close frees the port, and resets the connections that have not been taken.
// It must be called once.
func (l *Listener) Close() error {
	defer l.host.release()
	l.stop()
	err := l.requests.Close()
	l.running.Wait()
	return err
}
