package rdma

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// longestWait is about TCP's. The kernel gives a request up too, but never if its
// own queue pair has failed.
const longestWait = 2 * time.Minute

var (
	errDeviceSlow = errors.New("the device was not ready in time")
	errUnresolved = fmt.Errorf("%w: the peer's link address was not found in time", cm.ErrNoRoute)
	// Its driver takes any answer for iWARP's, and reads from a null pointer if it is not.
	errSIWBesideTCP = fmt.Errorf("%w: siw can crash the kernel if a plain TCP server answers it, "+
		"so it is not dialled from a list that has tcp", cm.ErrNoRoute)
)

// maxTries bounds the repeats of a request that has met with an accident.
const maxTries = 4

// request runs the connection manager's handshake, and returns a stream that is not started.
// When the context ends it frees the QP, but it may then go on listening for the answer.
func (d *dial) request(ctx context.Context) (s *qpstream.Stream, peer rsocket.Hello, err error) {
	d.Waiting(errDeviceSlow)
	prepared := d.Preparing()
	stack, err := d.host.acquire()
	prepared()
	if err != nil {
		return nil, peer, err
	}
	defer d.host.release()
	if d.remote.Addr().IsLoopback() {
		return nil, peer, cm.ErrLoopback
	}

	r := request{dial: d, stack: stack}
	defer r.finish()
	for range maxTries {
		if s, err = r.try(ctx); !r.worthRetrying(err) {
			break
		}
	}
	return s, r.peer, err
}

// A request is a dial on its way through that handshake.
type request struct {
	*dial
	stack *stack
	peer  rsocket.Hello
	// stale streams keep their queue pairs' numbers from the next try.
	stale []*qpstream.Stream
	// greeted is the TCP connection of fork mode.
	greeted net.Conn
}

// isStale says that the peer still has a connection to a queue pair of our number, as
// it does after this host has restarted.
func isStale(err error) bool {
	rejected, ok := errors.AsType[*cm.RejectedError](err)
	return ok && rejected.Reason == cm.StaleConnection
}

// worthRetrying also knows iWARP's accidents: the port that the connection manager has
// picked is taken in TCP, or a C server has spoken too soon.
func (r *request) worthRetrying(err error) bool {
	if r.family == IWARP {
		return errors.Is(err, cm.ErrGarbledReply) || r.Local.AddrPort().Port() == 0 && errors.Is(err, syscall.EADDRINUSE)
	}
	return isStale(err)
}

func (r *request) finish() {
	for _, s := range r.stale {
		s.Abandon()
	}
	if r.greeted != nil {
		_ = r.greeted.Close() // nothing was sent on it
	}
}

func (r *request) try(ctx context.Context) (*qpstream.Stream, error) {
	outgoing, err := r.resolve(ctx)
	if err != nil {
		return nil, err
	}
	connector := r.host.newConnector(&outgoing.Conn, r.family, r.Sizes)
	connector.dialled, connector.mutex = true, r.resuming.mutex
	s, err := r.openStream(ctx, connector)
	if err != nil {
		go connector.Close() // it can sleep, and the next transport should not wait
		return nil, err
	}

	var lateAnswer context.Context
	hello := s.Hello()
	if hello.Extension.TCP, hello.Extension.Ticket = r.WithTCP, r.resuming.ticket; r.onlyBare {
		hello.Extension = rsocket.Extension{}
	}
	if r.RsocketsFork && r.greeted == nil {
		r.greeted, err = r.awaitGreeting(ctx)
	}
	if err == nil {
		err = outgoing.Request(hello.Marshal())
	}
	if err == nil {
		lateAnswer = r.Asked()
		err = r.confirm(ctx, outgoing, connector.device, s)
	}
	switch {
	case err == nil:
		return s, nil
	case isStale(err) && r.family != IWARP:
		r.stale = append(r.stale, s)
		_ = connector.Close() // now, since the next try may need its port
		return nil, err
	case r.WithTCP && errors.Is(err, syscall.ECONNREFUSED):
		// TCP must follow at once, or a server that is starting comes up in between.
		go func() { _ = connector.abandon(s)() }()
		return nil, err
	}
	hangUp := connector.abandon(s)
	if errors.Is(err, errUnanswered) {
		if _, err = outgoing.Reply(lateAnswer); err == nil {
			err = errTooLate // and hanging up turns it down, before the peer's Accept sees it
		} else if errors.Is(err, lateAnswer.Err()) {
			err = ctx.Err()
		}
	}
	go hangUp() //nolint:errcheck // it can sleep too
	return nil, err
}

func (r *request) resolve(ctx context.Context) (*cm.Outgoing, error) {
	r.Waiting(errUnresolved)
	outgoing, err := r.stack.Resolve(ctx, r.localAddr(), r.remote, r.Path)
	if errors.Is(err, cm.ErrNoRoute) {
		// The stack outlives the host's last device for as long as it has users.
		if _, absent := r.host.devices(); absent != nil {
			err = absent
		}
	}
	return outgoing, err
}

// localAddr gives a local address that names no IP the wildcard of the remote's family.
func (r *request) localAddr() netip.AddrPort {
	local := r.Local.AddrPort()
	switch ip := local.Addr().Unmap(); {
	case ip.IsValid() && !ip.IsUnspecified():
		return local
	case local.Port() == 0:
		return netip.AddrPort{}
	case r.remote.Addr().Is4():
		return netip.AddrPortFrom(netip.IPv4Unspecified(), local.Port())
	}
	return netip.AddrPortFrom(netip.IPv6Unspecified(), local.Port())
}

func (r *request) openStream(ctx context.Context, connector *connector) (*qpstream.Stream, error) {
	r.Waiting(errDeviceSlow)
	defer r.Preparing()()
	if r.family == IWARP && r.WithTCP {
		if device, err := connector.Device(); err == nil && device.Info().Driver == "siw" {
			return nil, errSIWBesideTCP
		}
	}
	return connector.openStream(ctx, r.stack)
}

var (
	errUnanswered = errors.New("the dial has ended with the request unanswered")
	errTooLate    = errors.New("the peer has answered after the dial had ended")
)

// confirm waits for the reply, and sends the handshake's last message.
func (r *request) confirm(ctx context.Context, outgoing *cm.Outgoing, device *verbs.Device, s *qpstream.Stream) error {
	r.Waiting(cm.ErrUnreachable)
	explained := make(chan struct{})
	explain := time.AfterFunc(transport.AnswerLimit/10, func() {
		r.Waiting(explainSilence(device))
		close(explained)
	})
	bounded, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	reply, err := outgoing.Reply(bounded)
	if !explain.Stop() {
		<-explained // or it could replace what the dial waits for next
	}
	switch {
	case err == nil:
	case errors.Is(err, ctx.Err()):
		return errUnanswered
	case errors.Is(err, bounded.Err()):
		return explainSilence(device)
	default:
		return err
	}

	if r.peer, err = rsocket.ParseHello(reply); err == nil {
		err = r.accept(r.peer)
	}
	if err != nil {
		return err
	}
	s.Meet(r.peer)
	return outgoing.Establish()
}

// explainSilence does not blame the peer for a link that is down at our end.
func explainSilence(device *verbs.Device) error {
	for port := range verbs.Port(device.Limits().Ports) {
		if state, err := device.QueryPort(port + 1); err != nil || state.Active {
			return cm.ErrUnreachable
		}
	}
	return fmt.Errorf("%s: %w", device.Info().Name, verbs.ErrNoPort)
}
