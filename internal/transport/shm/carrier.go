package shm

import (
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/counters"
	"github.com/rdmaconn/rdmaconn/internal/poller"
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
	"github.com/rdmaconn/rdmaconn/verbs"
)

var errHungUp = &socket.Error{Errno: syscall.ECONNRESET, Cause: "the peer has hung up, or its process has ended"}

// doorbell is the packet that wakes a peer.
var doorbell = []byte{0}

// A carrier is a trunk.Carrier on one socket and segment. What it is sent is in shared
// memory at once, and so outlives this process.
type carrier struct {
	// These do not change.
	socket  *net.UnixConn
	raw     syscall.RawConn
	segment segment
	peer    *words
	info    trunk.Info
	slot    poller.Slot
	watch   watch
	// rung says that what has come may be an open, which must not wait behind another stream's reader.
	rung atomic.Bool

	mu      sync.Mutex
	handler trunk.Handler
	out     producer
	in      consumer
	sent    socket.Position
	flushed socket.Position
	damage  error
	closed  bool
}

// newCarrier takes the socket and the segment over, unless it fails.
func newCarrier(conn *net.UnixConn, s segment, ours side, local, remote netip.AddrPort) (*carrier, error) {
	slot, err := acquireSlot()
	if err != nil {
		return nil, err
	}
	own, peer, reserve := s.wordsOf(ours), s.wordsOf(ours.other()), s.ring.bytes()/4
	c := &carrier{
		socket: conn, segment: s, peer: peer, slot: slot,
		watch: watch{queue: slot.CQ().(*queue), id: slot.BaseID(), own: own, peer: peer}, // acquireSlot made the queue
		out:   producer{ring: s.ringOf(ours.other()), head: &peer.head, tail: &peer.tail},
		in:    consumer{ring: s.ringOf(ours), head: &own.head, tail: &own.tail},
		info: trunk.Info{
			Route: counters.Route{Transport: transportName}, Local: local, Remote: remote,
			MaxStreams: reserve / trunk.HeaderSize, Reserve: reserve, Inline: apart,
		},
	}
	if s.ring >= sharedRing {
		c.info.Burst = s.ring.bytes() / 4
	}
	c.slot.SetNapper(&c.watch)
	c.raw, _ = conn.SyscallConn() // it fails only for a nil socket
	return c, nil
}

func (c *carrier) Info() trunk.Info   { return c.info }
func (c *carrier) Mutex() *sync.Mutex { return &c.mu }

func (c *carrier) Start(handler trunk.Handler) {
	c.mu.Lock()
	c.handler = handler
	c.mu.Unlock()
	c.slot.Attach(c)
	c.Complete(nil)
	go c.run()
}

// run answers the doorbell until either end hangs up.
func (c *carrier) run() {
	for packet := make([]byte, 64); ; {
		if _, err := c.socket.Read(packet); err != nil {
			break
		}
		if c.rung.Store(true); !c.watch.alert() {
			c.slot.Drain() // the event loop is standing by
		}
	}
	c.Fail(errHungUp)
	c.release()
	c.handler.Released()
}

// release is also for a carrier that was never started. Errors have nobody left to hear them.
func (c *carrier) release() {
	c.slot.Detach()
	c.watch.stop()
	_, _ = c.socket.Close(), c.segment.close()
	releaseSlot(&c.slot)
}

// Complete implements poller.Handler.
func (c *carrier) Complete([]verbs.Completion) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	if c.rung.Load() && c.rung.Swap(false) {
		c.handler.Ready()
	} else if c.handler.Offer(); !c.closed && c.in.buffered() > 0 {
		c.watch.again()
	}
}

// Fail implements poller.Handler. What the peer has sent is in the ring, and is read first.
func (c *carrier) Fail(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.handler.Ready()
	}
	if c.damage != nil {
		cause = c.damage
	}
	if !c.closed {
		c.handler.Failed(cause)
	}
}

// note has run end the carrier, since the trunk cannot be told from within its own call.
func (c *carrier) note(damage error) {
	if damage != nil {
		c.damage = damage
		c.interrupt()
	}
}

func (c *carrier) interrupt() { _ = c.socket.SetReadDeadline(time.Unix(1, 0)) }

func (c *carrier) Close() {
	c.closed = true
	c.interrupt()
}

func (c *carrier) Capacity() int { return len(c.out.ring) }

func (c *carrier) Room(wanted int) int {
	if c.out.room() < wanted {
		c.refreshRoom()
	}
	return c.out.room()
}

func (c *carrier) refreshRoom() (moved bool) {
	moved, err := c.out.refresh()
	c.note(err)
	return moved
}

func (c *carrier) Send(header, body []byte) {
	c.out.put(header)
	c.out.put(body)
	c.sent += socket.Position(len(header) + len(body))
}

func (c *carrier) Flush(starved bool) (more bool) {
	if c.flushed != c.sent {
		c.flushed = c.sent
		c.out.publish()
		c.wakePeer()
		c.watch.start() // an answer is likely
	}
	// The store comes before the last look at the tail: a later move finds it set.
	c.watch.setStarved(starved)
	return starved && c.refreshRoom()
}

// wakePeer follows the store that is news.
func (c *carrier) wakePeer() {
	if c.peer.attention.Load() == attentive {
		return
	}
	switch c.peer.attention.Swap(attentive) {
	case asleep:
		c.ring()
	case napping:
		wakeSleeper(&c.peer.attention)
	}
}

func (c *carrier) ring() { _ = c.raw.Control(sendDoorbell) } // a closed socket has nobody to wake

// Solicit follows a Flush, whose wake-up is enough for a peer that is subscribed.
func (c *carrier) Solicit() {
	if c.peer.subscribed.Load() == 0 {
		c.ring()
	}
}

func (c *carrier) Confirmed() socket.Position { return c.flushed }
func (*carrier) Expedite() bool               { return false }

func (c *carrier) Buffered() int {
	c.note(c.in.refresh())
	return c.in.buffered()
}

func (c *carrier) Peek() []byte { return c.in.peek() }

func (c *carrier) Consume(n int) {
	if c.in.consume(n) && c.peer.starved.Load() != 0 {
		c.wakePeer()
	}
}

// Poll serves the other carriers too, since the peer may be in this very process.
func (c *carrier) Poll() {
	c.watch.start()
	c.slot.Drain()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed && c.in.buffered() > 0 { // an offer has left them
		c.handler.Ready()
	}
}

func (c *carrier) Glance(policy *poller.Policy, waiter *socket.Waiter) {
	c.watch.start()
	c.slot.Glance(policy, waiter)
}

func (c *carrier) Wait(policy *poller.Policy, waiter *socket.Waiter) {
	c.watch.start()
	c.slot.Wait(policy, waiter)
}

func (*carrier) AfterWrite() {}

// The word is set only within the subscription, whose end is followed by one more poll.

func (c *carrier) Subscribe() {
	c.slot.Subscribe()
	c.watch.addSubscribers(1)
}

func (c *carrier) Unsubscribe() {
	c.watch.addSubscribers(-1)
	c.slot.Unsubscribe()
}
