package resume

import (
	"cmp"
	"errors"
	"slices"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

var (
	errStalled     = &socket.Error{Errno: syscall.ETIMEDOUT, Cause: "the peer answers over TCP, and its device does not"}
	errPeerStopped = &socket.Error{Errno: syscall.ECONNRESET, Cause: "the peer has given the queue pair up"}
)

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
	// Soft-RoCE can make no more connections once its manager has sent on a link that is down.
	// The peer hears of this over TCP, whose answer shows that the link is up.
	c.hangUp = c.qp.HoldHangUp()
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

func (c *Carrier) resumeIfDue() {
	if c.phase.resume() {
		c.ready()
		c.deliver(c.spill.take(c.received))
		c.talk(record{recordResume, c.received.marshal()})
	}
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
	c.hangUp()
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
	to.qp.Attach(upper{c})
}

// switchIn follows the peer's switch.
func (c *Carrier) switchIn() {
	c.reading = true
	c.handler.Moved()
	c.ready()
	c.qp.Flush(false) // the peer may have filled the window meanwhile
}
