package qpstream

import (
	"runtime"
	"runtime/metrics"
	"time"
)

// The limits are counts, not times, so that they scale with the machine as the
// cost of parking does.
const (
	tightPolls  = 128
	politePolls = 512
	// A spin that takes slowSpin has lost its CPU, and parking would have been faster.
	slowSpin = 2 * time.Millisecond
)

// A backoff has one kind of spin left out after it has failed. Each failure in a
// row doubles the rest.
type backoff struct{ rest, penalty int }

func (b *backoff) allows() bool {
	if b.rest > 0 {
		b.rest--
		return false
	}
	return true
}

func (b *backoff) learn(paid bool) {
	const maxRest = 63
	if paid {
		b.penalty = 0
	} else {
		b.rest, b.penalty = b.penalty, min(2*b.penalty+1, maxRest)
	}
}

// manners let one goroutine poll without holding up those that it waits for.
type manners struct{ runnable [1]metrics.Sample }

// letOthersRun reports whether any goroutine was waiting to. It asks first,
// because even a Gosched with nothing to do wakes an idle thread.
func (m *manners) letOthersRun() bool {
	m.runnable[0].Name = "/sched/goroutines/runnable:goroutines"
	metrics.Read(m.runnable[:])
	if count := m.runnable[0].Value; count.Kind() == metrics.KindUint64 && count.Uint64() == 0 {
		return false
	}
	runtime.Gosched()
	return true
}

// spin polls politely until done, which is told how many completions a poll has
// handled, or for politePolls.
func (m *manners) spin(q *queue, b *backoff, done func(handled int) bool) (success bool) {
	// Asking takes the scheduler's lock, so it is done only now and then, unless
	// the answer is likely to be yes.
	const askEvery = 32
	start, likely := time.Now(), true
	for polls := 1; polls <= politePolls && !success; polls++ {
		likely = (likely || polls%askEvery == 0) && m.letOthersRun()
		if !likely {
			// The peer, or a software device's kernel thread, may be waiting for this CPU.
			yieldCPU()
		}
		handled := q.tryPoll()
		success, likely = done(handled), likely || handled > 0
	}
	b.learn(success && time.Since(start) < slowSpin)
	return success
}
