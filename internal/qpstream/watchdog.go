package qpstream

import "time"

// A QP is stalled when no request has completed for stallTicks. A device takes seconds to
// give up by itself, and one that is stuck never does.
const watchdogTick, stallTicks = 150 * time.Millisecond, 3

// StallTime is the least that a stall takes.
const StallTime = stallTicks * watchdogTick

// A watchdog tells the layer above of a stall. It sleeps while no request is outstanding. It has
// one request signalled in each tick, and posts one of its own only if unsignalled ones are left
// for a whole tick. The socket's lock guards it.
type watchdog struct {
	timer    *time.Timer
	asleep   bool // false too if it is not in use
	answered bool // a request has completed in this tick
	quiet    int  // for so many ticks none has
}

func (w *watchdog) stalled() bool { return w.quiet >= stallTicks && !w.answered }

func (s *Stream) restWatchdog() {
	s.watchdog.asleep, s.watchdog.quiet, s.out.queue.signalNext = true, 0, true
}

func (s *Stream) wakeWatchdog() {
	w := &s.watchdog
	if w.asleep, w.answered = false, false; w.timer == nil {
		w.timer = time.AfterFunc(watchdogTick, s.onWatchdogTick)
	} else {
		w.timer.Reset(watchdogTick)
	}
}

func (s *Stream) onWatchdogTick() {
	s.slot.Drain() // so that a pause of ours is not held against the path
	s.Lock()
	defer s.ProgressAndUnlock()
	w, queue := &s.watchdog, &s.out.queue
	switch {
	case !s.CanSend():
		return
	case queue.idle():
		s.restWatchdog()
		return
	case w.answered:
		w.quiet, w.answered = 0, false
	default:
		w.quiet++
		s.keepAlive.probeDue = s.keepAlive.probeDue || !queue.signalPending()
	}
	queue.signalNext = true
	if w.timer.Reset(watchdogTick); w.stalled() && s.upper != nil {
		s.upper.Stalled()
	}
}
