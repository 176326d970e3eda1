// Package resume makes a trunk's carrier of a queue pair and, if there is one, the control
// connection. The bytes go over the queue pair. Those that a stopped peer has no room for
// when a stream closes go over the control connection too, with their offsets, because the
// kernel goes on sending there for a process that has exited.
//
// The lock of the queue pair's stream guards a Carrier.
package resume

import (
	"cmp"
	"net"
	"sync"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/poller"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
)

var errHungUp = &socket.Error{Errno: syscall.ECONNRESET, Cause: "the peer has hung up"}

// reserve has room for the final frames of all streams. It is on the heap, and only when used.
const reserve = trunk.MaxStreams * trunk.HeaderSize

// A Carrier implements trunk.Carrier.
type Carrier struct {
	qp      qpstream.Raw
	info    trunk.Info
	handler trunk.Handler
	closed  bool

	// tail has the frames that took from the reserve, until the ring has room for them.
	tail   []byte
	urgent bool // the next flush has more than small writes
	// consumed counts the bytes that the trunk has taken in.
	consumed uint64

	control net.Conn // nil if there is none, or none any more
	out     outgoingSpill
	in      incomingSpill
	// lost is why the queue pair has ended, or nil.
	lost error
}

// NewCarrier takes a stream over. The gate may be nil.
func NewCarrier(qp qpstream.Raw, gate func(*Carrier) trunk.Gate) *Carrier {
	s := qp.Stream()
	c := &Carrier{qp: qp}
	c.info = trunk.Info{
		Route: s.Route(), Local: s.LocalAddr(), Remote: s.RemoteAddr(), Placer: placer{c}, Expediter: c,
		MaxStreams: trunk.MaxStreams, Reserve: reserve, Inline: qp.MaxSend() - trunk.HeaderSize,
	}
	c.info.Peers, c.info.Peer = qp.Peer()
	if gate != nil {
		c.info.Gate = gate(c)
	}
	return c
}

// Stream returns that of the queue pair.
func (c *Carrier) Stream() *qpstream.Stream { return c.qp.Stream() }

// Info implements trunk.Carrier.
func (c *Carrier) Info() trunk.Info { return c.info }

// Mutex implements trunk.Carrier.
func (c *Carrier) Mutex() *sync.Mutex { return c.qp.Mutex() }

// Start implements trunk.Carrier.
func (c *Carrier) Start(handler trunk.Handler) {
	c.Mutex().Lock()
	defer c.Mutex().Unlock()
	if c.handler = handler; c.closed {
		go handler.Released()
	} else {
		c.qp.Attach(upper{c})
	}
}

// Abort ends a carrier from outside its trunk. It must not have the lock.
func (c *Carrier) Abort(cause error) {
	c.Mutex().Lock()
	defer c.Mutex().Unlock()
	if c.handler == nil {
		c.Close()
	} else if !c.closed {
		c.handler.Failed(cause)
	}
}

// Close implements trunk.Carrier.
func (c *Carrier) Close() {
	if c.closed {
		return
	}
	c.closed = true
	c.qp.Close()
	c.dropControl()
	if c.handler != nil {
		go c.handler.Released()
	}
}

// upper is a carrier as its queue pair sees it.
type upper struct{ *Carrier }

func (c upper) Ready() {
	c.refill()
	c.handler.Ready()
}

// Ended leaves the last word to the control connection, which may have more bytes.
func (c upper) Ended(cause error) {
	if c.lost = cmp.Or(cause, error(errHungUp)); cause != nil && c.control != nil {
		c.in.drain(c.control)
	} else {
		c.finish()
	}
}

func (c *Carrier) finish() {
	if !c.closed {
		c.handler.Ready()
	}
	if !c.closed {
		c.handler.Failed(c.lost)
	}
}

// Capacity implements trunk.Carrier.
func (c *Carrier) Capacity() int { return c.qp.Capacity() }

// Room implements trunk.Carrier.
func (c *Carrier) Room(wanted int) int {
	switch {
	case c.lost != nil:
		return 0
	case len(c.tail) > 0:
		return reserve - len(c.tail)
	}
	return reserve + c.qp.Room(max(0, wanted-reserve))
}

// Send implements trunk.Carrier.
func (c *Carrier) Send(header, body []byte) {
	c.urgent = c.urgent || len(body) == 0 || len(body) > trunk.SmallWrite
	if len(c.tail) > 0 || c.qp.Room(0) < len(header)+len(body) {
		c.tail = append(append(c.tail, header...), body...)
		c.refill()
		return
	}
	c.qp.Write(header)
	c.qp.Write(body)
}

func (c *Carrier) refill() {
	if len(c.tail) == 0 {
		return
	}
	n := min(len(c.tail), c.qp.Room(0))
	c.qp.Write(c.tail[:n])
	if c.tail = c.tail[n:]; len(c.tail) == 0 {
		c.tail = nil
	}
	c.qp.Flush(true)
}

// Flush implements trunk.Carrier. Room comes only with a completion, which is always news.
func (c *Carrier) Flush(starved bool) (more bool) {
	c.qp.Flush(c.urgent || starved)
	c.urgent = false
	return false
}

// Solicit has nothing to do, since a listener's event loop looks often enough.
func (*Carrier) Solicit() {}

// Confirmed implements trunk.Carrier.
func (c *Carrier) Confirmed() socket.Position { return c.qp.Confirmed() }

// Buffered implements trunk.Carrier.
func (c *Carrier) Buffered() int {
	if n := c.qp.Buffered(); n > 0 || c.lost == nil {
		return n
	}
	return c.in.buffered(c.consumed)
}

// Peek implements trunk.Carrier.
func (c *Carrier) Peek() []byte {
	if c.qp.Buffered() > 0 {
		return c.qp.Peek()
	}
	return c.in.peek(c.consumed)
}

// Consume implements trunk.Carrier.
func (c *Carrier) Consume(n int) {
	if c.consumed += uint64(n); c.qp.Buffered() > 0 {
		c.qp.Consume(n)
	}
	c.in.dropBefore(c.consumed)
}

// Poll implements trunk.Carrier.
func (c *Carrier) Poll() { c.qp.Poll() }

// Wait implements trunk.Carrier.
func (c *Carrier) Wait(policy *poller.Policy, woken <-chan struct{}) { c.qp.Slot().Wait(policy, woken) }

// AfterWrite implements trunk.Carrier.
func (c *Carrier) AfterWrite() { c.qp.AfterWrite() }

// Subscribe implements trunk.Carrier.
func (c *Carrier) Subscribe() { c.qp.Slot().Subscribe() }

// Unsubscribe implements trunk.Carrier.
func (c *Carrier) Unsubscribe() { c.qp.Slot().Unsubscribe() }
