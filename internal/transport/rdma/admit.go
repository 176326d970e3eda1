package rdma

import (
	"context"
	"errors"
	"time"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
)

const (
	minBacklog, maxBacklog = 4, 128
	// handshakeLimit is how long a dialler has to confirm our reply. After
	// handshakeGrace it gives its place up to any request that needs one.
	handshakeLimit = 30 * time.Second
	handshakeGrace = 5 * time.Second
)

var errStalled = errors.New("the peer did not confirm the connection in time")

// A backlog has a place for each connection that is in its handshake or waiting
// to be taken. Further requests wait in the connection manager, where they pin nothing.
type backlog struct {
	places chan struct{}
	wanted chan struct{} // a stalled handshake that receives from this gives up
}

// newBacklog keeps connections that were never accepted to half of the limit.
func newBacklog(memlockLimit uint64, footprint int) backlog {
	places := max(minBacklog, min(memlockLimit/2/uint64(footprint), maxBacklog))
	return backlog{places: make(chan struct{}, places), wanted: make(chan struct{})}
}

func (b backlog) enter(ctx context.Context) error {
	select {
	case b.places <- struct{}{}:
		return nil
	default:
	}
	for wanted := b.wanted; ; wanted = nil {
		select {
		case b.places <- struct{}{}:
			return nil
		case wanted <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (b backlog) leave() { <-b.places }

// limit returns a context for waiting on a dialler's confirmation.
func (b backlog) limit(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithTimeout(ctx, handshakeLimit)
	grace := time.AfterFunc(handshakeGrace, func() {
		select {
		case <-b.wanted:
			cancel()
		case <-ctx.Done():
		}
	})
	return ctx, func() {
		grace.Stop()
		cancel()
	}
}

func (l *Listener) admit(ctx context.Context, incoming *cm.Incoming) {
	connector := l.host.newConnector(&incoming.Conn, l.options.Family, l.options.Sizes)
	connector.home = l.home
	s, err := l.handshake(ctx, incoming, connector)
	if err != nil {
		// Neither matters if the peer has gone, or has been answered already.
		_ = incoming.Reject(refusalFor(err).Marshal())
		_ = connector.Close()
		if ctx.Err() == nil {
			l.options.Refused(incoming.RemoteAddr(), err)
		}
		return
	}
	s.Start(l.options.KeepAlive)
	select {
	case l.streams <- s:
	case <-ctx.Done():
		s.Reset()
	}
}

func (l *Listener) handshake(ctx context.Context, incoming *cm.Incoming, connector *connector) (*qpstream.Stream, error) {
	// First, so that a stranger's request pins nothing.
	peer, err := rsocket.ParseHello(incoming.PrivateData())
	if err != nil {
		return nil, err
	}
	s, err := connector.openStream(ctx, l.stack)
	if l.checkup.proven.Store(err == nil); err != nil {
		return nil, err
	}
	s.Meet(peer)

	ctx, done := l.backlog.limit(ctx)
	defer done()
	if err := incoming.Accept(ctx, s.Hello().Marshal()); err != nil {
		s.Abandon()
		if ctx.Err() != nil {
			return nil, errStalled
		}
		return nil, err
	}
	return s, nil
}
