// Package quic carries a trunk on the one stream of a QUIC connection.
//
// That stream blocks its callers, never says what was delivered, and forgets what has
// arrived when its connection ends. So two goroutines move the bytes (send.go and
// receive.go), and each end tells the other how many its trunk has taken.
package quic

import (
	"math"
	"net/netip"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/rdmaconn/rdmaconn/internal/poller"
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
)

// A link is a QUIC connection on which the preambles have been exchanged.
type link struct {
	conn          *quic.Conn
	stream        *quic.Stream
	local, remote netip.AddrPort
	process       uint64 // the peer's
	release       func() // gives up the UDP socket
}

// A carrier is a trunk.Carrier on a link.
type carrier struct {
	link
	socket.Unpolled
	sender *socket.Waiter // where the goroutine that sends sleeps

	mu        sync.Mutex
	handler   trunk.Handler
	out       outbound
	in        inbound
	keepAlive keepAlive
	ending
}

var peers socket.Peers

func newCarrier(l link, keepAlive time.Duration) *carrier {
	return &carrier{link: l, sender: socket.NewWaiter(), keepAlive: newKeepAlive(keepAlive)}
}

// Info has no route, since QUIC's connections are not counted.
func (c *carrier) Info() trunk.Info {
	return trunk.Info{
		Local: c.local, Remote: c.remote, MaxStreams: math.MaxInt,
		Peers: &peers, Peer: socket.PeerID{Host: c.remote.Addr(), Process: c.process},
	}
}

func (c *carrier) Mutex() *sync.Mutex { return &c.mu }

func (c *carrier) Start(handler trunk.Handler) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handler = handler
	c.keepAlive.timer = time.AfterFunc(c.keepAlive.tick, c.keepAliveTick)
	go c.send()
	go func() {
		c.fail(c.receive())
		c.hangUp()
	}()
}

func (*carrier) Capacity() int  { return sendBuffer }
func (c *carrier) Room(int) int { return sendBuffer - c.out.queue.Len() }

func (c *carrier) Send(header, body []byte) {
	c.out.queue.Append(header)
	c.out.queue.Append(body)
}

func (c *carrier) Flush(starved bool) (more bool) {
	c.out.starved = starved
	c.sender.Wake()
	return false
}

func (c *carrier) Confirmed() socket.Position {
	c.askForConfirmation()
	return c.out.confirmed
}

func (c *carrier) Buffered() int { return len(c.in.arrived) }
func (c *carrier) Peek() []byte  { return c.in.arrived }

func (c *carrier) Consume(n int) {
	c.in.arrived = c.in.arrived[n:]
	c.in.received += socket.Position(n)
}

// Expedite has no other way to the peer.
func (*carrier) Expedite() bool { return false }

func (*carrier) Glance(*poller.Policy, *socket.Waiter)        {}
func (*carrier) Wait(_ *poller.Policy, waiter *socket.Waiter) { <-waiter.Woken() }
