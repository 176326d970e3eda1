package poller

import (
	"context"
	"runtime"
	"time"
)

// StandByTick is how long completions that nobody waits for can lie unhandled after
// callers have stopped polling.
const StandByTick = 10 * time.Millisecond

// shortTick takes its place where a peer can bring work that no caller waits for.
const shortTick = time.Millisecond

// An eventLoop polls a queue when no caller does, and sleeps on Go's poller. Only its own
// goroutine touches it.
type eventLoop struct {
	*queue
	tick    *time.Timer
	yielder yielder
	backoff backoff
}

func newEventLoop(q *queue) *eventLoop { return &eventLoop{queue: q, tick: time.NewTimer(StandByTick)} }

// run returns when the CQ is closed or has failed.
func (l *eventLoop) run() error {
	for {
		l.standBy()
		if err := l.cq.Arm(); err != nil {
			return err
		}
		// Arming says nothing of the completions that are there already.
		l.drain()
		if err := l.cq.Wait(context.Background()); err != nil {
			return err
		}
		l.drain()
		l.pollForSubscribers()
	}
}

// standBy leaves the CQ unarmed while callers poll it and nobody needs events, each of
// which would wake a thread for nothing.
func (l *eventLoop) standBy() {
	for l.callerPolled.Swap(false) && l.subscribers.Load() == 0 {
		l.drain()
		if l.expecting.Load() > 0 {
			l.tick.Reset(shortTick)
		} else {
			l.tick.Reset(StandByTick)
		}
		select {
		case <-l.tick.C:
		case <-l.subscribed:
		}
	}
}

// pollForSubscribers goes on while their completions keep coming, which spares each of
// those an event.
func (l *eventLoop) pollForSubscribers() {
	if l.subscribers.Load() == 0 || runtime.GOMAXPROCS(0) == 1 || !l.backoff.allows() {
		return
	}
	// A caller that polls does the work as well, and a second thread would only
	// take the CPU from it.
	needed := func() bool { return l.subscribers.Load() > 0 && !l.callerPolling.Load() }
	done := func(handled int) bool { return handled > 0 || !needed() }
	for l.yielder.spin(l.queue, &l.backoff, done) && needed() {
		continue
	}
}
