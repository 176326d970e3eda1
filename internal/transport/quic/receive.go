package quic

import (
	"fmt"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// inbound is how far the peer's bytes have been read.
type inbound struct {
	raw    [headerSize]byte
	filled int
	// header is the latest, with the length that is still to come.
	header  header
	arrived []byte // is on offer to the trunk

	received, reported socket.Position
	ackTimer           *time.Timer
	ackPending         bool
}

// receive runs until the stream fails, or the carrier stops.
func (c *carrier) receive() error {
	for buffer := make([]byte, 8<<10); ; {
		n, readErr := c.stream.Read(buffer)
		if err := c.take(buffer[:n]); err != nil {
			return err
		}
		if readErr != nil {
			return translate(readErr)
		}
	}
}

func (c *carrier) take(bytes []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for in := &c.in; len(bytes) > 0 && !c.stopped; {
		c.keepAlive.heard++
		var n int
		if in.header.length > 0 {
			n = int(min(uint32(len(bytes)), in.header.length))
			in.header.length -= uint32(n)
			c.deliver(bytes[:n])
		} else {
			n = copy(in.raw[in.filled:], bytes)
			if in.filled = (in.filled + n) % headerSize; in.filled > 0 {
				return nil
			}
			if err := c.takeHeader(); err != nil {
				return err
			}
		}
		if bytes = bytes[n:]; in.header.length == 0 {
			c.acknowledge(in.header.query)
		}
	}
	return nil
}

func (c *carrier) takeHeader() (err error) {
	if c.in.header, err = decodeHeader(&c.in.raw); err != nil {
		return err
	}
	switch out, received := &c.out, c.in.header.received; {
	case received < out.confirmed || received > out.written:
		return violation(fmt.Sprintf("it claims %d of %d bytes, after %d", received, out.written, out.confirmed))
	case received > out.confirmed:
		out.confirmed = received
		if c.announce(); c.closed {
			c.sender.Wake()
		} else {
			c.handler.Ready()
		}
	}
	return nil
}

// deliver counts on the trunk to take all, unless it closes the carrier.
func (c *carrier) deliver(bytes []byte) {
	if c.closed {
		return
	}
	before := c.out.end()
	c.in.arrived, c.deliveredAt = bytes, time.Now()
	c.handler.Ready()
	if c.in.arrived, c.answers = nil, c.out.end(); c.answers > before || c.closed {
		c.askForConfirmation()
	}
}

// acknowledge waits a little for data to travel with, unless the peer has asked.
func (c *carrier) acknowledge(atOnce bool) {
	switch in := &c.in; {
	case atOnce:
		c.out.headerDue = true
		c.sender.Wake()
	case in.ackPending || in.reported == in.received:
	case in.ackTimer == nil:
		in.ackPending, in.ackTimer = true, time.AfterFunc(ackDelay, c.acknowledgeLate)
	default:
		in.ackPending = true
		in.ackTimer.Reset(ackDelay)
	}
}

func (c *carrier) acknowledgeLate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.in.ackPending = false; c.in.reported != c.in.received {
		c.acknowledge(true)
	}
}
