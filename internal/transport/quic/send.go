package quic

import (
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// outbound is what the trunk has sent, and how far that has come.
type outbound struct {
	queue   socket.Buffer
	starved bool // room in the queue is news

	// written is what has left the queue. A query follows the bytes up to wanted, and has
	// followed those up to asked.
	written, wanted, asked, confirmed socket.Position
	// These are flags, so a peer that asks faster than it listens makes nothing grow.
	headerDue, queryDue bool
}

func (o *outbound) end() socket.Position { return o.written + socket.Position(o.queue.Len()) }

// askForConfirmation spares the peer's ackDelay.
func (c *carrier) askForConfirmation() {
	if out := &c.out; max(out.confirmed, out.wanted) < out.end() {
		out.wanted = out.end()
		c.sender.Wake()
	}
}

// A chunk is room for one write to QUIC.
type chunk [16 << 10]byte

var chunks = sync.Pool{New: func() any { return new(chunk) }}

// send runs until the carrier stops.
func (c *carrier) send() {
	for {
		scratch := chunks.Get().(*chunk)
		length, stopped := c.fill(scratch)
		if length > 0 {
			if _, err := c.stream.Write(scratch[:length]); err != nil {
				c.fail(translate(err))
			}
		}
		if chunks.Put(scratch); stopped {
			return
		}
		if length == 0 {
			<-c.sender.Woken()
		}
	}
}

// fill takes what is due, and returns its length.
func (c *carrier) fill(scratch *chunk) (length int, stopped bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	out := &c.out
	if c.closed && out.confirmed >= c.answers {
		c.stop(nil)
	}
	if c.stopped {
		return 0, true
	}
	n := out.queue.Take(scratch[headerSize:])
	out.written += socket.Position(n)
	query := out.queryDue || out.asked < out.wanted && out.wanted <= out.written
	if n == 0 && !query && !out.headerDue {
		return 0, false
	}
	if query {
		out.asked = out.written
	}
	header{query, uint32(n), c.in.received}.encode((*[headerSize]byte)(scratch[:]))
	out.headerDue, out.queryDue, c.in.reported = false, false, c.in.received
	if out.starved && n > 0 && !c.closed {
		c.handler.Ready()
	}
	return headerSize + n, false
}
