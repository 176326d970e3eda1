package shm

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/poller"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/verbs"
)

var errHungUp = errors.New("the peer has hung up, or its process has ended")

// doorbell is the packet that wakes a peer.
var doorbell = []byte{0}

// A connector is one connection's socket and segment, as a stream sees them.
type connector struct {
	socket        *net.UnixConn
	raw           syscall.RawConn
	pool          *qpstream.Pool
	ours          side
	sizes         qpstream.Sizes
	local, remote netip.AddrPort

	segment []byte // nil until the handshake has mapped it
	qp      *queuePair

	lost   context.Context
	cancel context.CancelCauseFunc
}

// checkLimits returns a *qpstream.LimitError for sizes that a segment cannot hold.
func checkLimits(sizes qpstream.Sizes) error {
	const maxWindow = arenaSize - 64<<10 // the rest is for the stream's tables
	switch {
	case sizes.ReceiveDepth > maxCells:
		return &qpstream.LimitError{Option: "ReceiveDepth", Value: sizes.ReceiveDepth, Limit: maxCells, Of: "shm"}
	case sizes.ReceiveBuffer > maxWindow:
		return &qpstream.LimitError{Option: "ReceiveBuffer", Value: sizes.ReceiveBuffer, Limit: maxWindow, Of: "shm"}
	}
	return nil
}

// newConnector takes the socket over.
func newConnector(socket *net.UnixConn, ours side, sizes qpstream.Sizes) *connector {
	c := &connector{socket: socket, ours: ours, sizes: sizes, pool: acquirePool()}
	c.raw, _ = socket.SyscallConn() // it fails only for a nil socket
	c.lost, c.cancel = context.WithCancelCause(context.Background())
	return c
}

func (c *connector) LocalAddr() netip.AddrPort  { return c.local }
func (c *connector) RemoteAddr() netip.AddrPort { return c.remote }
func (c *connector) Context() context.Context   { return c.lost }
func (c *connector) Route() qpstream.Route      { return qpstream.Route{Transport: "shm"} }

func (*connector) Framing() qpstream.Framing { return qpstream.Immediate{} }

func (c *connector) lose(cause error) { c.cancel(cause) }
func (c *connector) ring()            { _ = c.raw.Control(sendDoorbell) } // a closed socket has nobody to wake

func (c *connector) CreateQP(cq poller.CQ, capacity verbs.Capacity) (qpstream.QP, error) {
	c.qp = newQueuePair(cq.(*queue), c, c.segment, c.ours, capacity) // acquirePool made the queue
	return c.qp, nil
}

// start hands the connector to a stream that has met its peer.
func (c *connector) start(s *qpstream.Stream, keepAlive time.Duration) {
	c.qp.queue.open(c.qp)
	go c.readDoorbells()
	s.Start(keepAlive)
}

func (c *connector) readDoorbells() {
	for packet := make([]byte, len(doorbell)); ; {
		if _, err := c.socket.Read(packet); err != nil {
			c.lose(errHungUp)
			return
		}
		c.qp.queue.alert(c.qp)
	}
}

// Close must follow that of the QP.
func (c *connector) Close() error {
	defer releasePool()
	c.cancel(net.ErrClosed)
	err := c.socket.Close()
	if c.segment != nil {
		err = errors.Join(err, unmap(c.segment))
	}
	return err
}
