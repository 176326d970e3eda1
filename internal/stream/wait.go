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
		start := time.Now()
		woken := w.spin(q)
		q.spinning.Store(false)
		w.learn(woken && time.Since(start) < slowSpin)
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

func (w *waiter) spin(q *queue) (woken bool) {
	q.callerSpun.Store(true)
	alone := runtime.GOMAXPROCS(0) == 1
	for range spinPolls {
		// A software device does its work on the kernel's threads, perhaps on this CPU.
		yieldCPU()
		handled := q.tryPoll()
		if w.hasNews() {
			return true
		}
		// Goroutines that the poll has woken are queued behind this one.
		if handled > 0 && q.reliant.Load() > 0 || alone {
			runtime.Gosched()
		}
	}
	return false
}

func (w *waiter) learn(paid bool) {
	if paid {
		w.penalty = 0
		return
	}
	w.rest, w.penalty = w.penalty, min(2*w.penalty+1, maxRest)
}
