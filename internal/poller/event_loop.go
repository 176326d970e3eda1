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
	tick      *time.Timer
	scheduler scheduler
	backoff   backoff
}

func newEventLoop(q *queue) *eventLoop {
	return &eventLoop{queue: q, tick: time.NewTimer(StandByTick), scheduler: newScheduler()}
}

// run returns when the CQ is closed or has failed.
func (l *eventLoop) run() error {
	for {
		l.standBy()
		err := l.awaitEvent()
		if l.events.Unlock(); err != nil {
			return err
		}
		l.drain()
		l.pollForSubscribers()
	}
}

func (l *eventLoop) awaitEvent() error {
	if err := l.cq.Arm(); err != nil {
		return err
	}
	// Arming says nothing of the completions that are there already.
	l.drain()
	return l.cq.Wait(context.Background())
}

// standBy leaves the CQ to callers while they poll it and nobody needs events, each of
// which would wake a thread for nothing. It returns with the lock of the events.
func (l *eventLoop) standBy() {
	for polled := l.callerPolled.Swap(false); polled && l.subscribers.Load() == 0 || !l.events.TryLock(); {
		l.drain()
		l.tick.Reset(l.tickLength())
		select {
		case <-l.tick.C:
			polled = l.callerPolled.Swap(false)
		case <-l.roused: // perhaps by a subscriber who has long gone
		}
	}
}

func (l *eventLoop) tickLength() time.Duration {
	if l.expecting.Load() > 0 && !l.software { // whose round trips are too slow to bear so many ticks
		return shortTick
	}
	return StandByTick
}

// pollForSubscribers goes on while their completions keep coming, which spares each of
// those an event.
func (l *eventLoop) pollForSubscribers() {
	// A caller that polls does the work as well, and a second thread would only
	// take the CPU from it.
	needed := func() bool { return l.subscribers.Load() > 0 && !l.callerPolling.Load() }
	if l.software || !needed() || min(runtime.GOMAXPROCS(0), runtime.NumCPU()) == 1 || !l.backoff.allows() {
		return
	}
	for paid := true; paid && needed(); l.backoff.learn(paid) {
		paid = l.scheduler.spin(l.queue, func(handled int) bool { return handled > 0 || !needed() })
	}
}
