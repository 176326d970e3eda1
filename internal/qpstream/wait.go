package qpstream

import (
	"runtime"

	"github.com/rdmaconn/rdmaconn/internal/deadline"
)

// Parking a goroutine and waking it from a completion event takes several threads
// and system calls, and what a caller waits for is often nearer than that. So it
// first polls for itself: tightly, which suits a peer that answers at once, and
// then politely. Each kind is tried only for as long as it has been paying.

// A waiter is where one direction's caller waits. That direction's lock guards it.
type waiter struct {
	*deadline.Waiter
	tight, polite backoff
	waits         uint8
}

// courtesyEvery is how many waits may pass before a caller whose polls keep
// succeeding, and who so never blocks, thinks of other goroutines.
const courtesyEvery = 64

// await returns when there may be news for one of the stream's waiters.
func (s *Stream) await(w *waiter) {
	q := s.seat.queue
	if s.dozing != nil {
		s.dozing.Expect()
	}
	q.tryPoll()
	if w.hasNews() {
		return
	}
	if q.spinning.CompareAndSwap(false, true) { // one caller polls for all
		woken := w.spin(q)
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

func (w *waiter) spin(q *queue) (woken bool) {
	if w.waits++; w.waits%courtesyEvery == 0 {
		if runtime.GOMAXPROCS(0) == 1 {
			return false // only parking lets the one thread look at the network
		}
		q.callerManners.letOthersRun()
	}
	if w.tight.allows() {
		q.noteCallerSpun()
		for polls := 0; polls < tightPolls && !woken; polls++ {
			q.tryPoll()
			woken = w.hasNews()
		}
		w.tight.learn(woken)
	}
	if !woken && w.polite.allows() {
		q.noteCallerSpun()
		woken = q.callerManners.spin(q, &w.polite, func(int) bool { return w.hasNews() })
	}
	return woken
}
