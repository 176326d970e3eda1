package shm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/stream"
	"github.com/rdmaconn/rdmaconn/verbs"
)

var errHungUp = errors.New("the peer has hung up, or its process has ended")

// bell is the packet that wakes a peer.
var bell = []byte{0}

// A connector is one connection's socket and segment, as a stream sees them.
type connector struct {
	socket        *net.UnixConn
	raw           syscall.RawConn
	pool          *stream.Pool
	ours          side
	local, remote netip.AddrPort

	segment []byte // nil until the handshake has mapped it
	pair    *pair

	lost   context.Context
	cancel context.CancelCauseFunc
}

// newConnector takes the socket over.
func newConnector(socket *net.UnixConn, ours side) *connector {
	c := &connector{socket: socket, ours: ours, pool: acquirePool()}
	c.raw, _ = socket.SyscallConn() // it fails only for a nil socket
	c.lost, c.cancel = context.WithCancelCause(context.Background())
	return c
}

func (c *connector) LocalAddr() netip.AddrPort  { return c.local }
func (c *connector) RemoteAddr() netip.AddrPort { return c.remote }
func (c *connector) Context() context.Context   { return c.lost }
func (c *connector) Route() stream.Route        { return stream.Route{Transport: "shm"} }

func (c *connector) lose(cause error) { c.cancel(cause) }
func (c *connector) ring()            { _ = c.raw.Control(sendBell) } // a closed socket has nobody to wake

func (c *connector) CreatePair(cq stream.CompletionQueue, capacity verbs.Capacity) (stream.Pair, error) {
	if depth := max(capacity.SendDepth, capacity.RecvDepth); depth > cellCount {
		return nil, fmt.Errorf("a queue in shared memory holds %d requests, not %d", cellCount, depth)
	}
	c.pair = newPair(cq.(*queue), c, c.segment, c.ours) // acquirePool made the queue
	return c.pair, nil
}

// start hands the connector to a stream that has met its peer.
func (c *connector) start(s *stream.Stream, keepAlive time.Duration) {
	c.pair.queue.open(c.pair)
	go c.answerBell()
	s.Start(keepAlive)
}

func (c *connector) answerBell() {
	for packet := make([]byte, len(bell)); ; {
		if _, err := c.socket.Read(packet); err != nil {
			c.lose(errHungUp)
			return
		}
		c.pair.queue.alert(c.pair)
	}
}

// Close must follow that of the pair.
func (c *connector) Close() error {
	defer releasePool()
	c.cancel(net.ErrClosed)
	err := c.socket.Close()
	if c.segment != nil {
		err = errors.Join(err, unmap(c.segment))
	}
	return err
}
