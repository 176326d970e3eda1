package shm

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
)

var errHungUp = errors.New("the peer has hung up, or its process has ended")

// doorbell is the packet that wakes a peer.
var doorbell = []byte{0}

// A connector opens a stream on one connection's socket and segment.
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
		return &qpstream.LimitError{Option: "ReceiveDepth", Value: sizes.ReceiveDepth, Limit: maxCells, Of: transportName}
	case sizes.ReceiveBuffer > maxWindow:
		return &qpstream.LimitError{Option: "ReceiveBuffer", Value: sizes.ReceiveBuffer, Limit: maxWindow, Of: transportName}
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

func (c *connector) lose(cause error) { c.cancel(cause) }
func (c *connector) ring()            { _ = c.raw.Control(sendDoorbell) } // a closed socket has nobody to wake

// openStream follows the mapping of the segment.
func (c *connector) openStream() (*qpstream.Stream, error) {
	slot, err := c.pool.Reserve(c.sizes)
	if err != nil {
		return nil, err
	}
	c.qp = newQueuePair(slot.CQ().(*queue), c, c.segment, c.ours, c.sizes.Capacity()) // acquirePool made the queue
	return c.pool.Open(qpstream.Endpoint{
		Slot: slot, QP: c.qp, Framing: qpstream.Immediate{}, Sizes: c.sizes,
		Route: qpstream.Route{Transport: transportName}, Local: c.local, Remote: c.remote, Lost: c.lost, HangUp: c.Close,
	})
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
