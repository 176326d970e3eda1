package poller

import (
	"runtime"
	"runtime/metrics"
	"time"
)

// The limits are counts, not times, so that they scale with the machine as the
// cost of parking does.
const (
	tightPolls    = 128
	yieldingPolls = 512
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

// A yielder lets one goroutine poll without holding up those that it waits for.
type yielder struct{ runnable [1]metrics.Sample }

// letOthersRun reports whether any goroutine was waiting to. It asks first,
// because even a Gosched with nothing to do wakes an idle thread.
func (y *yielder) letOthersRun() bool {
	y.runnable[0].Name = "/sched/goroutines/runnable:goroutines"
	metrics.Read(y.runnable[:])
	if count := y.runnable[0].Value; count.Kind() == metrics.KindUint64 && count.Uint64() == 0 {
		return false
	}
	runtime.Gosched()
	return true
}

// spin polls and yields in turn, yieldingPolls times or until done, which is told how
// many completions a poll has handled.
func (y *yielder) spin(q *queue, b *backoff, done func(handled int) bool) (success bool) {
	// Asking takes the scheduler's lock, so it is done only now and then, unless
	// the answer is likely to be yes.
	const askEvery = 32
	start, likely := time.Now(), true
	for polls := 1; polls <= yieldingPolls && !success; polls++ {
		likely = (likely || polls%askEvery == 0) && y.letOthersRun()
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
