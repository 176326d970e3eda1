package poller

import (
	"runtime"
	"time"
)

// Waking a parked goroutine takes several threads and system calls, and what a caller waits
// for is often nearer than that. So one caller at a time waits for all, in ever cheaper ways:
//
//  1. It spins, which suits a peer that answers at once.
//  2. It naps: its thread sleeps in the kernel, and keeps its processor of Go's. That costs one
//     wake-up, and leaves the CPU to whoever must answer.
//  3. It parks, as the other callers do, and the event loop takes over.
//
// The first two are tried only while they pay, and while Go has nothing else to run.

// A Waiter is where a caller sleeps until a Handler wakes it.
type Waiter interface {
	Woken() <-chan struct{}
	// OnWake has the next wake-up call a function too, unless CancelOnWake is in time.
	OnWake(*func())
	CancelOnWake() (inTime bool)
}

// A Napper lets a thread wait in the kernel for the event of an armed CQ.
type Napper interface {
	// Nap reports false if the limit has passed. It may end for nothing.
	Nap(limit time.Duration) (woken bool)
	// Interrupt ends the present or the next nap. Any lock may be held.
	Interrupt()
}

// A Policy is what has been learned from the waits of one direction of a connection. One
// caller at a time uses it, and the zero value is ready.
type Policy struct {
	tight, spinning, napping backoff
	waits, led               uint8
}

// firstWaits is how many of a connection's go by what the queue has learned from such waits.
const firstWaits = 4

// YieldEvery is how many waits may pass before a caller who never has to park makes way for others.
const YieldEvery = 64

// Glance is Wait, but reports false in place of parking.
func (s *Slot) Glance(policy *Policy, waiter Waiter) (done bool) {
	q := s.queue
	q.tryPoll()
	if done = received(waiter.Woken()); !done && q.callerPolling.CompareAndSwap(false, true) {
		done = s.lead(policy, waiter)
		q.callerPolling.Store(false)
	}
	return done
}

// Wait returns when it has received from the waiter's channel.
func (s *Slot) Wait(policy *Policy, waiter Waiter) {
	if s.Glance(policy, waiter) {
		return
	}
	q, woken := s.queue, waiter.Woken()
	// Whoever wakes it unsubscribes it, so the event loop does not serve a caller who has been served.
	q.subscribe()
	waiter.OnWake(&q.unsubscriber)
	if <-woken; waiter.CancelOnWake() {
		q.unsubscribe()
	}
}

func received(woken <-chan struct{}) bool {
	select {
	case <-woken:
		return true
	default:
		return false
	}
}

// lead reports whether the wait is over.
func (s *Slot) lead(p *Policy, waiter Waiter) (done bool) {
	q, woken := s.queue, waiter.Woken()
	scheduler := &q.callerScheduler
	if p.led < firstWaits { // or each short connection would have to learn for itself
		p.led++
		p = &q.newcomers
	}
	if p.waits++; p.waits%YieldEvery == 0 && !scheduler.yield().spare {
		return false // only parking lets a thread look at the network
	}
	peerCanRun := runtime.NumCPU() > 1
	if peerCanRun && !q.software && p.tight.allows() {
		q.noteCallerPolled()
		for polls := 0; polls < tightPolls && !done; polls++ {
			q.tryPoll()
			done = received(woken)
		}
		p.tight.learn(done)
	}
	if !done && (peerCanRun || q.software) && p.spinning.allows() {
		q.noteCallerPolled()
		done = scheduler.spin(q, func(int) bool { return received(woken) })
		if p.spinning.learn(done); !done && !q.software && scheduler.survey().spare {
			return false // the peer may be sharing this CPU, and naps would keep it there
		}
	}
	if !done && s.napper != nil && q.subscribers.Load() == 0 && p.napping.allows() {
		q.noteCallerPolled()
		done = s.nap(&p.napping, waiter)
	}
	return done
}

func (q *queue) noteCallerPolled() {
	if !q.callerPolled.Load() { // loading first keeps the cache line shared
		q.callerPolled.Store(true)
	}
}

// nap is for a caller who waits alone. Others would need the event loop each time that it left.
func (s *Slot) nap(b *backoff, waiter Waiter) (done bool) {
	q, woken := s.queue, waiter.Woken()
	if q.callerScheduler.renewSlice(); !q.events.TryLock() {
		return false // the loop stands by after its next event
	}
	defer q.returnEvents()
	const mostEvents = 16 // that bring the caller nothing
	begun := time.Now()
	for events := 0; events < mostEvents && q.subscribers.Load() == 0; events++ {
		load := q.callerScheduler.survey()
		if load.runnable || q.cq.Arm() != nil {
			return false
		}
		// Arming says nothing of the completions that are there already.
		if q.drain(); received(woken) {
			return true
		}
		waiter.OnWake(&s.interrupt)
		inTime := len(woken) > 0 || s.napper.Nap(max(0, q.napLimit(load)-time.Since(begun)))
		waiter.CancelOnWake()
		q.drain()
		if done = received(woken); done || !inTime {
			b.learn(done)
			return done
		}
	}
	return false
}

// napLimit is how long other goroutines can be kept from the napper's processor.
func (q *queue) napLimit(l load) time.Duration {
	limit := 200 * time.Microsecond
	if l.spare {
		limit = 2 * time.Millisecond
	}
	if q.software {
		limit *= 5
	}
	return limit
}

// returnEvents unlocks before it looks, so that no subscriber finds the loop locked out for long.
func (q *queue) returnEvents() {
	if q.events.Unlock(); q.subscribers.Load() > 0 {
		q.rouse()
	}
}
