package rdma

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/internal/counters"
	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A connector opens a stream on one rdma_cm connection. It is a user of
// its host until it is closed.
type connector struct {
	*cm.Conn
	host      *Host
	device    *verbs.Device
	sizes     qpstream.Sizes
	family    Family
	dialled   bool
	namespace *netns.Namespace // the listener's, since a handshake runs in the process's own
	mutex     *sync.Mutex      // the trunk's, if the queue pair is for one that exists
	// lost also ends on an event of the queue pair.
	lost context.Context
	lose context.CancelCauseFunc
}

func (h *Host) newConnector(conn *cm.Conn, family Family, sizes qpstream.Sizes) *connector {
	h.retain()
	c := &connector{Conn: conn, host: h, family: family, sizes: sizes}
	c.lost, c.lose = context.WithCancelCause(conn.Context())
	return c
}

// openStream returns when ctx ends. Opening the device and testing it then go on,
// for the next connection.
func (c *connector) openStream(ctx context.Context, stack *stack) (*qpstream.Stream, error) {
	leave, err := stack.openings.enter(ctx, c.LocalAddr().Addr())
	if err != nil {
		return nil, err
	}
	var s *qpstream.Stream
	opening := c.host.start(func() (err error) {
		s, err = c.open(ctx, stack)
		return err
	})
	if err = opening.wait(ctx, setUpLimit); err == nil {
		leave()
		return s, nil
	}
	c.host.retain()
	go func() {
		defer c.host.release()
		defer leave()
		if <-opening.done; opening.err == nil {
			s.Abandon()
		}
	}()
	return nil, err
}

func (c *connector) open(ctx context.Context, stack *stack) (_ *qpstream.Stream, err error) {
	var pool *qpstream.Pool
	if c.device, pool, err = stack.poolOf(c.Conn, c.family); err != nil {
		return nil, err
	}
	s, err := c.tryOpenStream(ctx, pool)
	if err != nil && ctx.Err() == nil {
		err = cmp.Or(c.host.checkLimits(c.device, c.sizes), err)
	}
	for giveUp, coming := time.Now().Add(reclaimWait), true; coming && errors.Is(err, verbs.ErrMemlock); {
		if coming = stack.reclaim() && time.Now().Before(giveUp) && ctx.Err() == nil; coming {
			time.Sleep(reclaimWait / 10)
		}
		s, err = c.tryOpenStream(ctx, pool)
	}
	return s, err
}

// reclaimWait is how long a new connection waits for others to give memory back.
// It is well within the time that a dialler waits for our answer.
const reclaimWait = 150 * time.Millisecond

func (c *connector) tryOpenStream(ctx context.Context, pool *qpstream.Pool) (*qpstream.Stream, error) {
	if err := cmp.Or(c.host.requireSelfTest(ctx, c.device, c.namespace), ctx.Err()); err != nil {
		return nil, err
	}
	slot, err := pool.Reserve(c.sizes)
	if err != nil {
		return nil, err
	}
	framing := c.family.framing(c.dialled)
	cq := slot.CQ().(*verbs.CQ) // poolOf made it
	if cq.CanWaitOnThread() {
		slot.SetNapper(napper{cq})
	}
	qp, err := c.createQP(cq, framing.Capacity(c.sizes.Capacity()))
	if err != nil {
		slot.Free()
		return nil, err
	}
	return pool.Open(qpstream.Endpoint{
		Slot: slot, QP: qp, Framing: framing, Sizes: c.sizes, Mutex: c.mutex,
		Route: counters.Route{Transport: c.family.Transport(), Device: c.device.Info().Name, Backend: c.device.Backend()},
		Local: c.LocalAddr(), Remote: c.RemoteAddr(), Lost: c.lost, HangUp: c.Close,
	})
}

func (c *connector) createQP(cq *verbs.CQ, capacity verbs.Capacity) (*qpstream.DeviceQP, error) {
	config := verbs.QPConfig{SendCQ: cq, RecvCQ: cq, Capacity: capacity, AcceptLessInline: c.sizes.InlineSize == 0, OnEvent: c.onEvent}
	qp, err := qpstream.NewDeviceQP(c.device, config, qpstream.Budget{Pinned: &c.host.pinned, Limit: c.host.Verbs.MemlockLimit})
	if err != nil {
		return nil, err
	}
	if err := c.Attach(qp.QP); err != nil {
		return nil, errors.Join(err, qp.Close())
	}
	return qp, nil
}

func (c *connector) Close() error {
	defer c.host.release()
	return c.Conn.Close()
}

// abandon gives up a dialler's stream, and returns what stands in for Close. On
// iWARP the kernel holds on to the queue pair until the request has had its answer,
// and closing it sooner would wait for that.
func (c *connector) abandon(s *qpstream.Stream) (hangUp func() error) {
	if c.family != IWARP {
		s.Abandon()
		return c.Close
	}
	return func() error {
		defer c.host.release()
		defer s.Abandon()
		return c.Conn.Close()
	}
}

// onEvent passes over the events after which a queue pair goes on working.
func (c *connector) onEvent(event verbs.Event) {
	switch event.Type {
	case verbs.QPFatal, verbs.QPInvalidRequest, verbs.QPAccessError, verbs.DeviceFatal:
		c.lose(errors.New(event.Type.String()))
	}
}

// napper implements poller.Napper. A CQ's failure is for its event loop to report.
type napper struct{ *verbs.CQ }

func (n napper) Nap(limit time.Duration) bool { return n.WaitOnThread(limit) == nil }
