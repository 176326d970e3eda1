package rdma

import (
	"context"
	"errors"
	"net"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/control"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/resume"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
)

var (
	errStalled     = errors.New("the peer did not confirm the connection in time")
	errCannotProve = errors.New("the peer is a C program or an older release, and cannot show that it may reach the TCP port; " +
		"to take such peers, set Config.Rsockets or RCONN_RSOCKETS=1")
)

// admit runs one request's handshake, and waits until its trunk is proven or its bare
// rsocket is accepted.
func (l *Listener) admit(ctx context.Context, incoming *cm.Incoming) {
	connector := l.host.newConnector(&incoming.Conn, l.options.Family, l.options.Sizes)
	connector.namespace = l.namespace
	peer, resumed, err := l.judge(incoming.PrivateData()) // first, so that a stranger's request pins nothing
	var s *qpstream.Stream
	if resumed != nil {
		connector.mutex = resumed.Mutex()
	}
	if err == nil {
		s, err = l.handshake(ctx, incoming, connector, peer)
	}
	if err != nil {
		// Neither matters if the peer has gone, or has been answered already.
		_ = incoming.Reject(refusalFor(err).Marshal())
		_ = connector.Close()
		if ctx.Err() == nil && resumed == nil { // its move has been logged, and it will try again
			l.options.Refused(incoming.RemoteAddr(), err)
		}
		return
	}
	if resumed != nil {
		s.ExpectUnasked()
		resumed.Join(ctx, peer.Extension.Ticket, s.StartRaw(l.options.KeepAlive, true))
	} else if !peer.Extended() {
		s.Start(l.options.KeepAlive)
		l.passOn(s)
	} else if err := l.serveTrunk(ctx, s, peer); err != nil && ctx.Err() == nil {
		l.options.Refused(s.RemoteAddr(), err)
	}
}

// serveTrunk returns when the trunk can take streams, or has been ended.
func (l *Listener) serveTrunk(ctx context.Context, s *qpstream.Stream, peer rsocket.Hello) error {
	var (
		verifier *control.Verifier
		gate     func(*resume.Carrier) trunk.Gate
		options  *resume.Options
	)
	if port := l.options.Control; port != nil {
		gate = func(carrier *resume.Carrier) trunk.Gate {
			verifier = port.NewVerifier(control.Ends{Dialler: s.RemoteAddr(), Listener: s.LocalAddr()}, func(conn net.Conn) {
				carrier.SetControl(newControlSocket(conn, l.options.TCP, l.options.Shared))
			})
			if peer.Extension.TCP && port.Sharing() == rsocket.ReusedPort {
				verifier.Hurry()
			}
			return verifier
		}
		if peer.Extension.TCP {
			options = failover(l.options.Shared, s.RemoteAddr())
			options.Offers = &l.offers
		}
	}
	s.ExpectUnasked()
	carrier := resume.NewCarrier(s.StartRaw(l.options.KeepAlive, options != nil), options, gate)
	err := l.trunks.Serve(carrier, func() {})
	if err == nil && verifier != nil {
		bounded, done := l.backlog.confirmContext(ctx)
		defer done()
		if err = verifier.AwaitFirst(bounded); err != nil && bounded.Err() != nil {
			err = errStalled
		}
	}
	if err != nil {
		carrier.Abort(err)
	}
	return err
}

func (l *Listener) passOnStreams() {
	for s, err := l.trunks.Accept(); err == nil; s, err = l.trunks.Accept() {
		l.passOn(s)
	}
}

func (l *Listener) passOn(s secure.Carrier) {
	select {
	case l.streams <- s:
	case <-l.closed:
		s.Reset()
	}
}

// judge also returns the trunk that a request is to resume, if it is.
func (l *Listener) judge(request []byte) (peer rsocket.Hello, resumed *resume.Carrier, err error) {
	switch peer, err = rsocket.ParseHello(request); {
	case err != nil:
	case peer.Extension.Ticket != rsocket.Ticket{}:
		resumed, err = l.offers.Redeem(peer.Extension.Ticket)
	case !peer.Extended() && l.options.Control != nil && !l.options.Rsockets:
		err = errCannotProve
	}
	return peer, resumed, err
}

func (l *Listener) handshake(ctx context.Context, incoming *cm.Incoming, connector *connector, peer rsocket.Hello) (*qpstream.Stream, error) {
	s, err := connector.openStream(ctx, l.stack)
	if l.health.canAlloc.Store(err == nil); err != nil {
		return nil, err
	}
	s.Meet(peer)
	hello := s.Hello()
	if hello.Extension.Ticket = peer.Extension.Ticket; l.options.Control != nil {
		hello.Extension.TCP, hello.Extension.Sharing = true, l.options.Control.Sharing()
	}

	ctx, done := l.backlog.confirmContext(ctx)
	defer done()
	if err := incoming.Accept(ctx, hello.Marshal()); err != nil {
		s.Abandon()
		if ctx.Err() != nil {
			return nil, errStalled
		}
		return nil, err
	}
	return s, nil
}
