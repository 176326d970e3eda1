package trunk

import (
	"cmp"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/poller"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A link says how a pair of test carriers behaves. The zero value is roomy and quick.
type link struct {
	capacity, maxStreams int
	// shared is like shared memory: it has a Reserve, and confirms what is flushed.
	// Otherwise it is like a queue pair, and confirms what has arrived.
	shared bool
	delay  time.Duration
	// piece, unless it is 0, is the most that arrives at once. Frames are cut at any byte.
	piece int
	seed  uint64
	// placing gives both ends a testPlacer, and gated a testGate.
	placing, gated bool
	// dearFlush, crowding and burst are as in Info. With glancing, a Glance lasts until it is woken.
	dearFlush, crowding, glancing bool
	burst                         int
}

var errHungUp = &socket.Error{Errno: syscall.ECONNRESET, Cause: "the peer has hung up"}

// A lane is one direction of a link. Its lock comes after the carriers'.
type lane struct {
	sync.Mutex
	ring                             []byte
	sent, flushed, arrived, consumed int
	hungUp, stopped                  bool
}

// A testCarrier has a goroutine that stands for its poller.
type testCarrier struct {
	link    link
	info    Info
	peer    *testCarrier
	in, out *lane
	news    chan struct{}
	placer  *testPlacer
	gate    *testGate

	subscribers atomic.Int32

	mu                sync.Mutex
	closed, released  bool
	flushes, solicits int
}

func (l link) connect() (dialling, listening *testCarrier) {
	l.capacity = cmp.Or(l.capacity, 1<<20)
	info := Info{
		Local: netip.MustParseAddrPort("192.0.2.1:40000"), Remote: netip.MustParseAddrPort("192.0.2.2:80"),
		MaxStreams: cmp.Or(l.maxStreams, MaxStreams), DearFlush: l.dearFlush, Burst: l.burst,
	}
	if l.shared {
		info.Reserve = l.capacity / 4
		info.MaxStreams = min(info.MaxStreams, info.Reserve/HeaderSize)
	}
	there, back := &lane{ring: make([]byte, l.capacity)}, &lane{ring: make([]byte, l.capacity)}
	dialling = &testCarrier{link: l, info: info, in: back, out: there, news: make(chan struct{}, 1)}
	info.Local, info.Remote = info.Remote, info.Local
	listening = &testCarrier{link: l, info: info, in: there, out: back, news: make(chan struct{}, 1), peer: dialling}
	dialling.peer = listening
	for _, c := range []*testCarrier{dialling, listening} {
		c.placer, c.gate = newTestPlacer(c), new(testGate)
		if l.placing {
			c.info.Placer = c.placer
		}
		if l.crowding {
			c.info.Crowded = c.crowded
		}
		if l.gated {
			c.info.Gate = c.gate
		}
	}
	return dialling, listening
}

func (c *testCarrier) wake() {
	select {
	case c.news <- struct{}{}:
	default:
	}
}

// stop has nothing arrive at this end, as if its process were stopped.
func (c *testCarrier) stop(stopped bool) {
	c.in.Lock()
	defer c.in.Unlock()
	c.in.stopped = stopped
	c.wake()
}

// fail ends both directions, and loses what has not arrived.
func (c *testCarrier) fail() {
	for _, end := range []*testCarrier{c, c.peer} {
		end.in.Lock()
		end.in.hungUp, end.in.flushed = true, end.in.arrived
		end.in.Unlock()
		end.wake()
	}
}

func (c *testCarrier) isReleased() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.released
}

func (c *testCarrier) free() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.Room(0)
}

func (c *testCarrier) Start(handler Handler) {
	c.wake()
	go func() {
		random := rand.New(rand.NewPCG(c.link.seed, 0))
		for open := true; open; {
			open = c.tell(handler, random)
		}
		handler.Released()
	}()
}

// tell waits for news, and reports false once the carrier is closed.
func (c *testCarrier) tell(handler Handler, random *rand.Rand) bool {
	<-c.news
	time.Sleep(c.link.delay)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.released = c.closed; c.closed {
		return false
	}
	over := c.arrive(random)
	for range random.IntN(3) { // as shm's carrier does
		if c.link.shared && !c.closed {
			handler.Offer()
		}
	}
	if c.closed {
		return true
	}
	if handler.Ready(); over && !c.closed {
		handler.Failed(errHungUp)
	}
	return true
}

func (c *testCarrier) arrive(random *rand.Rand) (over bool) {
	c.in.Lock()
	defer c.in.Unlock()
	if c.in.stopped {
		return false
	}
	n := c.in.flushed - c.in.arrived
	if c.link.piece > 0 {
		n = min(n, 1+random.IntN(1+random.IntN(c.link.piece)))
	}
	if c.in.arrived += n; n > 0 {
		c.peer.wake()
		c.wake()
	}
	return c.in.hungUp && c.in.arrived == c.in.flushed
}

func (c *testCarrier) Info() Info         { return c.info }
func (c *testCarrier) Mutex() *sync.Mutex { return &c.mu }

// use holds the trunk to the interface's rules.
func (c *testCarrier) use(l *lane) *lane {
	if c.closed || c.mu.TryLock() {
		panic("the carrier is used after Close, or without its lock")
	}
	l.Lock()
	return l
}

func (c *testCarrier) Room(int) int {
	defer c.use(c.out).Unlock()
	return len(c.out.ring) - (c.out.sent - c.out.consumed)
}

func (c *testCarrier) Send(header, body []byte) {
	if c.Room(0) < len(header)+len(body) {
		panic("a frame is sent that there is no room for")
	}
	defer c.use(c.out).Unlock()
	for _, bytes := range [...][]byte{header, body} {
		n := copy(c.out.ring[c.out.sent%len(c.out.ring):], bytes)
		copy(c.out.ring, bytes[n:])
		c.out.sent += len(bytes)
	}
}

func (c *testCarrier) Flush(bool) (more bool) {
	defer c.use(c.out).Unlock()
	if c.out.flushed != c.out.sent && !c.out.hungUp {
		c.out.flushed = c.out.sent
		c.flushes++
		c.peer.wake()
	}
	return false
}

func (c *testCarrier) crowded(limit int) bool {
	defer c.use(c.out).Unlock()
	return c.out.sent-c.out.arrived > limit
}

func (*testCarrier) Expedite() bool { return false }

func (c *testCarrier) Confirmed() socket.Position {
	c.out.Lock()
	defer c.out.Unlock()
	if c.link.shared {
		return socket.Position(c.out.flushed)
	}
	return socket.Position(c.out.arrived + c.placer.placed)
}

func (c *testCarrier) Buffered() int {
	defer c.use(c.in).Unlock()
	return c.in.arrived - c.in.consumed
}

func (c *testCarrier) Peek() []byte {
	defer c.use(c.in).Unlock()
	rest := c.in.ring[c.in.consumed%len(c.in.ring):]
	return rest[:min(len(rest), c.in.arrived-c.in.consumed)]
}

func (c *testCarrier) Consume(n int) {
	defer c.use(c.in).Unlock()
	c.in.consumed += n
	c.peer.wake()
}

func (c *testCarrier) Close() {
	defer c.use(c.out).Unlock()
	c.closed, c.out.hungUp = true, true
	c.wake()
	c.peer.wake()
}

func (*testCarrier) Wait(_ *poller.Policy, waiter *socket.Waiter) { <-waiter.Woken() }

func (c *testCarrier) Capacity() int { return c.link.capacity }

func (c *testCarrier) Glance(_ *poller.Policy, waiter *socket.Waiter) {
	if c.link.glancing {
		<-waiter.Woken()
	}
}

func (c *testCarrier) Solicit()     { c.solicits++ }
func (*testCarrier) AfterWrite()    {}
func (*testCarrier) Poll()          {}
func (c *testCarrier) Subscribe()   { c.subscribers.Add(1) }
func (c *testCarrier) Unsubscribe() { c.subscribers.Add(-1) }
