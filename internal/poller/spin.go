package poller

import (
	"runtime"
	"runtime/metrics"
	"time"
)

// The limits are counts, not times, so that they scale with the machine as the
// cost of parking does.
const (
	tightPolls = 64
	// spinPolls take about as long as a peer that naps does to answer.
	spinPolls = 1024
	// shortSpin is for a process with no processor to spare, and for a software device.
	shortSpin = 256
)

// A backoff has one way to wait left out after it has failed. Each failure in a
// row doubles the rest.
type backoff struct{ rest, penalty uint8 }

func (b *backoff) allows() bool {
	if b.rest > 0 {
		b.rest--
		return false
	}
	return true
}

func (b *backoff) learn(paid bool) {
	const maxRest = 127
	if paid {
		b.penalty = 0
	} else {
		b.rest, b.penalty = b.penalty, min(2*b.penalty+1, maxRest)
	}
}

// A scheduler is Go's, as one polling goroutine sees it.
type scheduler struct {
	samples               [3]metrics.Sample
	renewed, crowdedUntil time.Time
}

func newScheduler() scheduler {
	return scheduler{samples: [...]metrics.Sample{
		{Name: "/sched/goroutines/runnable:goroutines"}, {Name: "/sched/goroutines/running:goroutines"}, {Name: "/sched/gomaxprocs:threads"},
	}}
}

// A load says whether a goroutine waits for a processor, and whether one of those is idle.
type load struct{ runnable, spare bool }

func (s *scheduler) survey() load {
	metrics.Read(s.samples[:])
	runnable, running, processors := s.samples[0].Value.Uint64(), s.samples[1].Value.Uint64(), s.samples[2].Value.Uint64()
	return load{runnable: runnable > 0, spare: running < processors}
}

// yield asks first, because even a Gosched with nothing to do wakes an idle thread.
func (s *scheduler) yield() load {
	l := s.survey()
	if l.runnable {
		runtime.Gosched()
	}
	return l
}

// renewSlice is for a goroutine that naps, and so never passes through the scheduler. After 10 ms the
// runtime would take its processor, and its monitor would then wake dozens of times.
func (s *scheduler) renewSlice() {
	if time.Since(s.renewed) > 6*time.Millisecond {
		runtime.Gosched()
		s.renewed = time.Now()
	}
}

// spin polls until done, which is told how many completions a poll has handled, or until its limit.
func (s *scheduler) spin(q *queue, done func(handled int) bool) (success bool) {
	// Asking takes the scheduler's lock, so it is done only now and then, unless others are
	// likely to be runnable.
	const askEvery, yieldCost = 128, 32
	likely, limit := true, spinPolls
	if q.software {
		s.renewSlice()
		limit = shortSpin
	}
	for polls := 0; polls < limit && !success; polls++ {
		if likely || polls%askEvery == 0 {
			l := s.yield()
			if likely = l.runnable; likely {
				polls += yieldCost
			} else if !l.spare && polls >= shortSpin {
				return false
			}
		}
		if q.software && !likely && !s.lendCPU() {
			return false
		}
		handled := q.tryPoll()
		success, likely = done(handled), likely || handled > 0
	}
	return success
}

// lendCPU lets a software device's threads run, and reports whether that is still safe. A thread
// that computes would take a whole time slice instead, so each such loss buys a long pause.
func (s *scheduler) lendCPU() bool {
	const timeSlice, pauses = 1500 * time.Microsecond, 50
	before := time.Now()
	if before.Before(s.crowdedUntil) {
		return false
	}
	yieldCPU()
	if lost := time.Since(before); lost > timeSlice {
		s.crowdedUntil = before.Add(min(pauses*lost, time.Second))
	}
	return true
}
