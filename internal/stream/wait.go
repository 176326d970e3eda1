package stream

import (
	"runtime"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/deadline"
)

// Parking a goroutine and waking it from a completion event takes several
// threads and system calls, and what a caller waits for is often nearer than
// that. So it first polls for itself, for as long as that has been paying.
const (
	// spinPolls is a count, not a time, so that it scales with the machine as the
	// cost of parking does.
	spinPolls = 512
	// A spin that takes slowSpin has lost its CPU, and parking would have been faster.
	slowSpin = 2 * time.Millisecond
	// maxRest is the most waits that park at once after spins have failed.
	maxRest = 63
)

// A waiter is where one direction's caller waits. That direction's lock guards it.
type waiter struct {
	*deadline.Waiter
	// After a spin in vain, the next rest waits do not spin. Each failure in a
	// row doubles the penalty.
	rest, penalty int
	spins         uint8
	alone         bool // no other goroutine can run while this one spins
}

// await returns when there may be news.
func (w *waiter) await(q *queue) {
	q.tryPoll()
	if w.hasNews() {
		return
	}
	if w.rest > 0 {
		w.rest--
	} else if q.spinning.CompareAndSwap(false, true) { // one caller polls for all
		woken := w.timedSpin(q)
		q.spinning.Store(false)
		if woken {
			return
		}
	}
	q.rely()
	<-w.Woken()
	q.stopRelying()
}

func (w *waiter) hasNews() bool {
	select {
	case <-w.Woken():
		return true
	default:
		return false
	}
}

// timedSpin spins, and learns whether that paid. Asking the runtime costs more than
// a poll, so that is done for a sample of spins, and those that follow a failure.
func (w *waiter) timedSpin(q *queue) (woken bool) {
	const sampleEvery = 16
	var start time.Time
	if w.spins++; w.spins%sampleEvery == 1 || w.penalty > 0 {
		start = time.Now()
		w.alone = runtime.GOMAXPROCS(0) == 1
	}
	woken = w.spin(q)
	if woken && (start.IsZero() || time.Since(start) < slowSpin) {
		w.penalty = 0
	} else {
		w.rest, w.penalty = w.penalty, min(2*w.penalty+1, maxRest)
	}
	return woken
}

func (w *waiter) spin(q *queue) (woken bool) {
	q.callerSpun.Store(true)
	for range spinPolls {
		// A software device does its work on the kernel's threads, perhaps on this CPU.
		yieldCPU()
		handled := q.tryPoll()
		if w.hasNews() {
			return true
		}
		// Goroutines that the poll has woken are queued behind this one.
		if handled > 0 && q.reliant.Load() > 0 || w.alone {
			runtime.Gosched()
		}
	}
	return false
}
