package rdma

import (
	"context"
	"errors"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
)

var errStalled = errors.New("the peer did not confirm the connection in time")

// admit runs one request's handshake, and waits until its stream is accepted.
func (l *Listener) admit(ctx context.Context, incoming *cm.Incoming) {
	connector := l.host.newConnector(&incoming.Conn, l.options.Family, l.options.Sizes)
	connector.namespace = l.namespace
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
	if l.health.canAlloc.Store(err == nil); err != nil {
		return nil, err
	}
	s.Meet(peer)

	ctx, done := l.backlog.confirmContext(ctx)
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
