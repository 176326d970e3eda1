package resume

import (
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A peer that answers a ping in each of so many ticks, and neither confirms a byte nor goes on
// with a move, never will. The time allows for a kernel command that is stuck at its end.
const watchTick, maxUnheeded = 5 * time.Second, 24

// A watch tells such a peer from one that is stopped or cut off, which answers no ping and is
// waited for as TCP would. The carrier's lock guards it.
type watch struct {
	timer    *time.Timer
	running  bool
	pinged   bool // and the pong has not come
	seen     standing
	unheeded int
}

// A standing changes with any progress.
type standing struct {
	taken socket.Position
	phase handover
}

func (c *Carrier) ping() {
	if c.control != nil && !c.watch.pinged {
		c.watch.pinged = true
		c.Confirmed()
		c.talk(record{kind: recordPing})
	}
}

func (c *Carrier) startWatch() {
	w := &c.watch
	if w.running || c.control == nil || c.closed {
		return
	}
	if w.running, w.unheeded = true, 0; w.timer == nil {
		w.timer = time.AfterFunc(watchTick, c.onWatchTick)
	} else {
		w.timer.Reset(watchTick)
	}
}

func (w *watch) stop() {
	if w.timer != nil {
		w.timer.Stop()
	}
}

func (c *Carrier) onWatchTick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, now := &c.watch, standing{c.base + c.qp.Taken(), c.phase}
	if w.running = !c.closed && (c.phase.out == stopped || c.phase.out == onQP && c.starved); !w.running {
		return
	}
	switch w.timer.Reset(watchTick); {
	case now != w.seen:
		w.seen, w.unheeded = now, 0
	case w.pinged || c.control == nil:
	case w.unheeded == maxUnheeded:
		c.fail(violation("it has answered pings for %v, and confirmed nothing", maxUnheeded*watchTick))
	default:
		w.unheeded++
		c.ping()
	}
}
