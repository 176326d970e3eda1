// Package resume makes a trunk's carrier of a queue pair (QP) and, if there is one, the control
// connection. The bytes go over the QP. When that fails or stalls they go on over the control
// connection, from where the peer's library had got to, until a new QP has been proved.
// docs/reference/protocol.md has the exchange.
//
//	carrier.go   the trunk's calls, which on a working QP go straight through
//	handover.go  the states of a move, as pure code
//	offsets.go   where to go on from, likewise
//	move.go      what a move does
//	control.go   what each record leads to, and the loss of the control connection
//	link.go      that connection, with record.go and the peer's acknowledgements in acks.go
//	spill.go     bytes for a peer that is stopped
//	watch.go     a peer that answers and confirms nothing
//	seek.go      the dialler's way back to RDMA, and offer.go the listener's
//
// What is kept for replay is at most a QP's ring, maxBacklog and the reserve. Writers wait at that.
//
// One lock guards a Carrier, and all the QPs that it has in its life.
package resume

import (
	"context"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
)

const (
	// reserve has room for the final frames of all streams. It is on the heap, and only when used.
	reserve = trunk.MaxStreams * trunk.HeaderSize
	// maxStaged is how far writers may run ahead of the peer's window. If the peer is stopped,
	// so much surely fits in its end of the control connection.
	maxStaged = 48 << 10
	// maxBacklog is how far they may run ahead of the control connection's own buffer.
	maxBacklog = 256 << 10
)

// Options are for a carrier that may use its control connection. Its QPs must keep their bytes.
type Options struct {
	// One of these is set, by the end that it is.
	Dialler *Dialler
	Offers  *Offers
	// Explain makes the reason for being on TCP of a QP's failure.
	Explain func(cause error) (reason error)
	// Moved is told of each move in turn, with no lock held. The reason is nil for one to RDMA.
	Moved func(reason error)
}

// A Carrier implements trunk.Carrier.
type Carrier struct {
	// These do not change.
	mu      *sync.Mutex
	info    trunk.Info
	options *Options // nil if it never moves
	alive   context.Context
	end     context.CancelFunc

	handler trunk.Handler
	closed  bool
	phase   handover

	// qp is the latest, which may have ended. Its position 0 is the carrier's base.
	qp         qpstream.Raw
	generation trunk.Generation
	base       socket.Position
	since      time.Time
	lost       error  // why it has ended
	hangUp     func() // tells the peer's connection manager of that
	// unannounced says that the peer's kernel has not acknowledged our switch. Until then an exit
	// would leave the peer with no word to read this QP.
	unannounced bool
	waiters     waiters

	// backlog has the written bytes that neither the QP nor the control connection has taken.
	backlog            []byte
	written, confirmed socket.Position
	copied             socket.Position // the end of the last frame that had no key to be placed with
	offsets            offsets
	urgent, starved    bool // as the next flush is, and the last was

	received offset
	// reading says that the next bytes are the QP's. Otherwise they are in arrived.
	reading bool
	arrived []byte
	spill   spill

	control *link // nil if there is none
	watch   watch
	seeker  seeker
	offer   offer
	report  report
}

// NewCarrier takes a QP over. The options and the gate may be nil.
func NewCarrier(qp qpstream.Raw, options *Options, gate func(*Carrier) trunk.Gate) *Carrier {
	s := qp.Stream()
	c := &Carrier{mu: qp.Mutex(), options: options, reading: true, hangUp: func() {}}
	c.alive, c.end = context.WithCancel(context.Background())
	c.info = trunk.Info{
		Route: s.Route(), Local: s.LocalAddr(), Remote: s.RemoteAddr(), Placer: placer{c}, Where: c.where, Moves: c.report.moves.Load,
		MaxStreams: trunk.MaxStreams, Reserve: reserve, Inline: qp.MaxSend() - trunk.HeaderSize, NoticesSilence: options == nil,
	}
	if qp.Slot().Software() { // a card posts in nanoseconds, and sends a full ring in 100 µs
		c.info.DearFlush, c.info.Crowded = true, c.crowded
	}
	c.info.Peers, c.info.Peer = qp.Peer()
	if c.use(qp); gate != nil {
		c.info.Gate = gate(c)
	}
	return c
}

// use has what is written from now on go over a QP.
func (c *Carrier) use(qp qpstream.Raw) {
	c.qp, c.base, c.since, c.lost = qp, c.written, time.Now(), nil
	c.generation++
	c.waiters.moveTo(&qp)
}

// Stream returns that of the latest QP. It must not have the lock.
func (c *Carrier) Stream() *qpstream.Stream {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.qp.Stream()
}

// Context ends when the carrier does.
func (c *Carrier) Context() context.Context { return c.alive }

// Info implements trunk.Carrier.
func (c *Carrier) Info() trunk.Info { return c.info }

// Mutex implements trunk.Carrier.
func (c *Carrier) Mutex() *sync.Mutex { return c.mu }

// Start implements trunk.Carrier.
func (c *Carrier) Start(handler trunk.Handler) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.handler = handler; c.closed {
		go handler.Released()
	} else {
		c.qp.Attach(upper{c})
	}
}

// Abort ends a carrier from outside its trunk. It must not have the lock.
func (c *Carrier) Abort(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fail(cause)
}

func (c *Carrier) fail(cause error) {
	if c.handler == nil {
		c.Close()
	} else if !c.closed {
		c.handler.Failed(cause)
	}
}

func (c *Carrier) ready() {
	if !c.closed {
		c.handler.Ready()
	}
}

// Close implements trunk.Carrier.
func (c *Carrier) Close() {
	if c.closed {
		return
	}
	c.closed = true
	c.end()
	c.qp.Close()
	c.hangUp()
	c.withdrawOffer()
	if c.watch.stop(); c.control != nil {
		c.control.close()
	}
	if c.handler != nil {
		go c.handler.Released()
	}
}

// Capacity implements trunk.Carrier.
func (c *Carrier) Capacity() int {
	if c.phase.out != onQP {
		return maxBacklog
	}
	return c.qp.Capacity()
}

// Room implements trunk.Carrier.
func (c *Carrier) Room(wanted int) int {
	switch {
	case c.phase.out == onTCP:
		return reserve + maxBacklog - len(c.backlog) - c.control.unwritten()
	case c.phase.out != onQP:
		return reserve + maxBacklog - len(c.backlog)
	}
	room := -len(c.backlog)
	if room == 0 {
		room = c.qp.Room(max(0, wanted-reserve))
	}
	if c.options != nil { // what is written beyond this comes out of the reserve
		room = min(room, maxStaged+min(c.qp.PeerRoom(), maxStaged)-c.qp.Staged()-len(c.backlog))
	}
	return reserve + room
}

func (c *Carrier) crowded(limit int) bool { return c.phase.out == onQP && c.qp.Crowded(limit) }

// Send implements trunk.Carrier.
func (c *Carrier) Send(header, body []byte) {
	c.written += socket.Position(len(header) + len(body))
	c.urgent = c.urgent || len(body) == 0 || len(body) > trunk.SmallWrite
	if len(c.backlog) > 0 || !c.qp.Write(header, body) {
		c.backlog = append(append(c.backlog, header...), body...)
		c.refill()
	}
}

// Flush implements trunk.Carrier.
func (c *Carrier) Flush(starved bool) (more bool) {
	urgent := c.urgent || starved
	if c.urgent, c.starved = false, starved; starved {
		c.startWatch()
	}
	if c.phase.out == onQP {
		return c.qp.Flush(urgent) && starved // posting leaves room to stage more
	}
	if c.phase.out == onTCP {
		c.sendBacklog()
	}
	c.control.setIdle(c.confirmed >= c.written)
	return false
}

// refill moves the backlog to the ring, as far as there is room.
func (c *Carrier) refill() {
	if n := min(len(c.backlog), c.qp.Room(0)); n > 0 && c.qp.Write(nil, c.backlog[:n]) {
		if c.backlog = c.backlog[n:]; len(c.backlog) == 0 {
			c.backlog = nil
		}
		c.qp.Flush(true)
	}
}

// Solicit need not wake the peer, since a listener's event loop looks often enough.
func (c *Carrier) Solicit() {
	if c.phase.out == onQP && c.qp.Staged() > 0 {
		c.qp.Flush(true)
	}
}

// Confirmed implements trunk.Carrier. It counts what the peer's device or kernel has
// acknowledged. Its library need not have run.
func (c *Carrier) Confirmed() socket.Position {
	if c.phase.out != onTCP && !c.unannounced {
		c.confirmed = max(c.confirmed, c.base+c.qp.Confirmed())
	}
	if c.control != nil && !c.closed && c.confirmed < c.written {
		if c.control.spilled > c.base+c.qp.Confirmed() {
			c.Expedite() // the peer is still away, and no further Close need find that out
		}
		c.control.watchAcknowledgements()
	}
	return c.confirmed
}

// Buffered implements trunk.Carrier.
func (c *Carrier) Buffered() int {
	if c.reading {
		return c.qp.Buffered()
	}
	return len(c.arrived)
}

// Peek implements trunk.Carrier.
func (c *Carrier) Peek() []byte {
	if c.reading {
		return c.qp.Peek()
	}
	return c.arrived
}

// Consume implements trunk.Carrier.
func (c *Carrier) Consume(n int) {
	if c.received += offset(n); !c.reading {
		c.arrived = c.arrived[n:]
	} else if c.qp.Consume(n); c.spill.bytes != nil {
		c.spill.dropBefore(c.received)
	}
}

// deliver hands over bytes that have come over the control connection. A trunk takes all at once.
func (c *Carrier) deliver(bytes []byte) {
	c.reading, c.arrived = false, bytes
	c.ready()
	c.arrived = nil
}
