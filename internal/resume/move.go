package resume

import (
	"cmp"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

var (
	errStalled     = &socket.Error{Errno: syscall.ETIMEDOUT, Cause: "the peer answers over TCP, and its device does not"}
	errPeerStopped = &socket.Error{Errno: syscall.ECONNRESET, Cause: "the peer has given the queue pair up"}
	errLateControl = &socket.Error{Errno: syscall.ECONNRESET, Cause: "the control connection was lost during a move"}
)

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

// upper is a carrier as its QP sees it.
type upper struct{ *Carrier }

// Ready has the trunk take its bytes before anything is posted, since a credit tells the peer that it has.
func (c upper) Ready() {
	if c.ready(); len(c.backlog) > 0 {
		c.refill()
		c.ready()
	}
}

// Stalled gives the QP up only if TCP does better. A peer that is cut off answers on neither.
func (c upper) Stalled() { c.ping() }

func (c upper) Ended(cause error) {
	c.lost = cmp.Or(cause, error(errHungUp))
	hungUp := cause == nil && c.reading
	if c.control == nil || hungUp || errors.Is(cause, syscall.EPROTO) {
		c.finish(c.lost)
		return
	}
	c.qp.Fail(c.lost)
	c.waiters.moveTo(nil)
	c.phase.stop()
	c.Confirmed()
	c.talk(record{kind: recordStop})
	c.resumeIfDue()
	c.startWatch()
	c.ready()
}

// finish ends the trunk, behind all the bytes that there are.
func (c *Carrier) finish(cause error) {
	if c.reading {
		c.ready()
		c.deliver(c.spill.take(c.received))
	}
	c.fail(cause)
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

func (c *Carrier) resumeIfDue() {
	if c.phase.resume() {
		c.ready()
		c.deliver(c.spill.take(c.received))
		c.talk(record{recordResume, c.received.marshal()})
	}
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

// resumeAt sends again what the peer lacks, and so ends the move to TCP.
func (c *Carrier) resumeAt(received offset) error {
	taken := c.qp.Taken()
	at, err := c.offsets.resumeAt(received, c.base+taken, c.base+c.qp.Posted())
	if err != nil {
		return err
	}
	c.backlog = append(c.qp.AppendKept(nil, taken), c.backlog...)[at-c.base-taken:]
	// Its device or kernel may have acknowledged more, which is lost.
	c.confirmed, c.unannounced, c.control.marks = at, false, nil
	c.sendBacklog()
	c.noteMove(c.options.Explain(c.lost))
	if c.options.Dialler != nil {
		c.startSeeking()
	}
	c.ready()
	return nil
}

func (c *Carrier) sendBacklog() {
	if len(c.backlog) == 0 {
		return
	}
	c.control.setIdle(false)
	for piece := range slices.Chunk(c.backlog, maxData) {
		c.control.send(record{recordData, piece})
	}
	c.control.mark(c.written)
	c.backlog = c.backlog[:0]
}

// switchOut has our next bytes go over a new QP.
func (c *Carrier) switchOut(to candidate) {
	c.sendBacklog()
	c.talk(record{recordSwitch, to.ticket[:]})
	c.control.mark(c.written)
	c.backlog, c.control.switched, c.unannounced = nil, c.control.queued, true
	c.use(to.qp)
	c.control.watchAcknowledgements()
	c.noteMove(nil)
}

// switchIn follows the peer's switch.
func (c *Carrier) switchIn() {
	c.reading = true
	c.handler.Moved()
	c.ready()
	c.qp.Flush(false) // the peer may have filled the window meanwhile
}

// Expedite implements trunk.Carrier. It spills what the peer has no room for: that goes over the
// control connection as well, where the peer's kernel takes it though its process is stopped.
func (c *Carrier) Expedite() (sent bool) {
	if c.control == nil || c.phase.out != onQP {
		return false
	}
	posted := c.base + c.qp.Posted()
	from := max(posted, c.control.spilled)
	if c.confirmed < posted || from == c.written {
		return false
	}
	bytes := c.qp.AppendKept(nil, from-c.base)
	bytes = append(bytes, c.backlog[len(c.backlog)+len(bytes)-int(c.written-from):]...)
	c.control.setIdle(false)
	for piece := range slices.Chunk(bytes, maxData) {
		c.control.send(record{recordSpill, append(c.offsets.of(from).marshal(), piece...)})
		from += socket.Position(len(piece))
	}
	c.offsets.spilled, c.control.spilled = c.written, c.written
	c.control.mark(c.written)
	c.control.watchAcknowledgements()
	return true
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
