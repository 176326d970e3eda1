package poller

import "runtime"

// Parking a goroutine and waking it from a completion event takes several threads
// and system calls, and what a caller waits for is often nearer than that. So it
// first polls for itself: tightly, which suits a peer that answers at once, and
// then yielding between polls. Each kind is tried only for as long as it has been paying.

// A Policy is what has been learned from the waits of one direction of a connection. One
// caller at a time uses it, and the zero value is ready.
type Policy struct {
	tight, yielding backoff
	waits           uint8
}

// YieldEvery is how many waits may pass before a caller whose polls keep
// succeeding, and who so never blocks, lets other goroutines run.
const YieldEvery = 64

// Wait returns when it has received from woken, on which a Handler sends.
func (s *Slot) Wait(policy *Policy, woken <-chan struct{}) {
	q := s.queue
	q.tryPoll()
	if received(woken) {
		return
	}
	if q.callerPolling.CompareAndSwap(false, true) { // one caller polls for all
		done := policy.spin(q, woken)
		q.callerPolling.Store(false)
		if done {
			return
		}
	}
	q.subscribe()
	<-woken
	q.unsubscribe()
}

func received(woken <-chan struct{}) bool {
	select {
	case <-woken:
		return true
	default:
		return false
	}
}

func (p *Policy) spin(q *queue, woken <-chan struct{}) (done bool) {
	if p.waits++; p.waits%YieldEvery == 0 {
		if runtime.GOMAXPROCS(0) == 1 {
			return false // only parking lets the one thread look at the network
		}
		q.callerYielder.letOthersRun()
	}
	if p.tight.allows() {
		q.noteCallerPolled()
		for polls := 0; polls < tightPolls && !done; polls++ {
			q.tryPoll()
			done = received(woken)
		}
		p.tight.learn(done)
	}
	if !done && p.yielding.allows() {
		q.noteCallerPolled()
		done = q.callerYielder.spin(q, &p.yielding, func(int) bool { return received(woken) })
	}
	return done
}

func (q *queue) noteCallerPolled() {
	if !q.callerPolled.Load() { // loading first keeps the cache line shared
		q.callerPolled.Store(true)
	}
}
