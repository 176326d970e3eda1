package resume

import (
	"errors"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// This file is what a carrier does with its control connection.

var errLateControl = &socket.Error{Errno: syscall.ECONNRESET, Cause: "the control connection was lost during a move"}

// SetControl gives the carrier a control connection, in place of any that it has. It must not
// have the lock.
func (c *Carrier) SetControl(conn Socket) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.phase.onQP() {
		c.fail(errLateControl)
	}
	if c.closed || c.options == nil {
		_ = conn.Close() // nothing is reading or writing it
		return
	}
	if c.control != nil {
		c.control.close()
	}
	// The proof has gone over the QP, so the peer has had our switch.
	c.control, c.unannounced, c.watch.pinged = startLink(c, conn), false, false
}

// talk sends a record of our own.
func (c *Carrier) talk(r record) {
	if c.closed {
		return
	}
	c.control.noteAcknowledged()
	c.control.setIdle(c.confirmed >= c.written)
	c.control.send(r)
}

// receive takes in a record. One that is refused may have moved the hand-over on, so the trunk
// ends before any call can see that. It must not have the lock.
func (c *Carrier) receive(from *link, r record) {
	if r.kind == recordPing || r.kind == recordPong {
		c.Poll() // so that only the path can be to blame for what has not been done
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || from != c.control {
		return
	}
	if err := c.act(r); err != nil {
		c.fail(err)
	}
}

func (c *Carrier) act(r record) error {
	if !c.phase.receive(r.kind) {
		return r.outOfTurn()
	}
	switch r.kind {
	case recordData:
		c.deliver(r.body)
	case recordSpill:
		return c.spill.add(r.offset(), r.body[offsetSize:], c.received)
	case recordPing:
		return c.control.answer(record{kind: recordPong})
	case recordPong:
		if c.watch.pinged = false; c.qp.Stalled() {
			c.qp.Fail(errStalled)
		}
	case recordStop:
		c.qp.Fail(errPeerStopped)
		c.resumeIfDue()
	case recordResume:
		return c.resumeAt(r.offset())
	default:
		if c.options.Dialler != nil {
			return c.receiveAsDialler(r)
		}
		return c.receiveAsListener(r)
	}
	return nil
}

// redialPause lets the end of a peer that has exited be seen first, and slows a loop with a
// firewall that resets each connection.
const redialPause = 250 * time.Millisecond

func (c *Carrier) redial() {
	if c.alive.Err() == nil {
		c.options.Dialler.Redial()
	}
}

// linkEnded must not have the lock.
func (c *Carrier) linkEnded(l *link, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || l != c.control {
		return
	}
	switch {
	case errors.Is(cause, syscall.EPROTO):
		c.fail(cause)
	case c.phase.out != onQP:
		c.finish(cause)
	case !c.phase.onQP() || c.unannounced: // the QP's last completions come first
		c.control = nil
		c.qp.Fail(cause)
	default:
		if c.control = nil; c.options.Dialler != nil {
			time.AfterFunc(redialPause, c.redial)
		}
	}
}
