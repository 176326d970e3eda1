package qpstream

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmaconn/rdmaconn/verbs"
)

// A queue is a completion queue, the streams that share it, and the goroutine
// that polls it when nobody else does.
type queue struct {
	cq      CompletionQueue
	entries int

	spinning   atomic.Bool  // a caller is polling now
	callerSpun atomic.Bool  // one has since the goroutine last looked
	reliant    atomic.Int32 // how many are waiting and not polling
	recalled   chan struct{}
	// callerManners belong to whoever has set spinning.
	callerManners manners

	// These are the goroutine's.
	tick      *time.Timer
	manners   manners
	lingering backoff

	// mu is held from a poll until its completions are handled, which keeps
	// them in order whoever polls.
	mu          sync.Mutex
	completions [64]verbs.Completion
	// streams has an entry for each seat, which is nil while its stream takes
	// no completions.
	streams    map[serial]*Stream
	taken      int // entries, by all seats
	lastSerial serial
	failure    *brokenError
}

func startQueue(cq CompletionQueue, entries int) *queue {
	q := &queue{cq: cq, entries: entries, tick: time.NewTimer(standByTick), recalled: make(chan struct{}, 1), streams: map[serial]*Stream{}}
	go func() {
		err := q.run()
		q.mu.Lock()
		defer q.mu.Unlock()
		q.fail(err)
	}()
	return q
}

// close also recalls the goroutine, or it would stand by after everything else has gone.
func (q *queue) close() error {
	defer q.rely()
	return q.cq.Close()
}

// run returns when the CQ is closed or has failed.
func (q *queue) run() error {
	for {
		q.standBy()
		if err := q.cq.Arm(); err != nil {
			return err
		}
		// Arming says nothing of the completions that are there already.
		q.drain()
		if err := q.cq.Wait(context.Background()); err != nil {
			return err
		}
		q.linger()
	}
}

// linger polls for parked callers while their completions keep coming, which
// spares each of those an event.
func (q *queue) linger() {
	q.drain()
	if q.reliant.Load() == 0 || runtime.GOMAXPROCS(0) == 1 || !q.lingering.allows() {
		return
	}
	// A caller that polls does the work as well, and a second thread would only
	// take the CPU from it.
	done := func(handled int) bool { return handled > 0 || q.reliant.Load() == 0 || q.spinning.Load() }
	for q.manners.spin(q, &q.lingering, done) && q.reliant.Load() > 0 && !q.spinning.Load() {
		continue
	}
}

func (q *queue) noteCallerSpun() {
	if !q.callerSpun.Load() { // loading first keeps the cache line shared
		q.callerSpun.Store(true)
	}
}

// standByTick is how long completions that nobody waits for can lie unhandled
// after callers have stopped polling.
const standByTick = 10 * time.Millisecond

// standBy leaves the CQ unarmed while callers poll it and nobody relies on
// events, each of which would wake a thread for nothing.
func (q *queue) standBy() {
	for q.callerSpun.Swap(false) && q.reliant.Load() == 0 {
		q.drain()
		q.tick.Reset(standByTick)
		select {
		case <-q.tick.C:
		case <-q.recalled:
		}
	}
}

// rely has completions handled as they come, until stopRelying.
func (q *queue) rely() {
	if q.reliant.Add(1) == 1 {
		select {
		case q.recalled <- struct{}{}:
		default:
		}
	}
}

func (q *queue) stopRelying() { q.reliant.Add(-1) }

// drain handles at least the completions that are there when it is called.
func (q *queue) drain() {
	q.mu.Lock()
	// Busy streams could keep it going for ever, hence a bound. See CompletionQueue.
	left, count := 2*q.taken, q.poll()
	q.mu.Unlock()
	for left -= count; count == len(q.completions) && left > 0; left -= count {
		q.mu.Lock()
		count = q.poll()
		q.mu.Unlock()
	}
}

// tryPoll handles one batch, unless somebody else is doing that.
func (q *queue) tryPoll() (handled int) {
	if q.mu.TryLock() {
		handled = q.poll()
		q.mu.Unlock()
	}
	return handled
}

func (q *queue) poll() int {
	count, err := q.cq.Poll(q.completions[:])
	for batch := q.completions[:count]; len(batch) > 0; {
		owner, run := serialOf(batch[0].ID), 1
		for run < len(batch) && serialOf(batch[run].ID) == owner {
			run++
		}
		// A stream that has been released still has its flushes coming.
		if s := q.streams[owner]; s != nil {
			s.complete(batch[:run])
		}
		batch = batch[run:]
	}
	if err != nil {
		q.fail(err)
	}
	return count
}

// fail stops every stream: any of them may have lost a completion.
func (q *queue) fail(cause error) {
	if q.failure != nil {
		return
	}
	q.failure = localFailure(cause)
	for _, s := range q.streams {
		q.passOnFailure(s)
	}
}

func (q *queue) passOnFailure(s *Stream) {
	if s != nil && q.failure != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stop(q.failure)
	}
}

func (q *queue) hasRoom(entries int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.failure == nil && entries <= q.entries-q.taken
}

func (q *queue) takeSeat(entries int) serial {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.taken += entries
	for {
		// Serials wrap, and a stream can outlive four billion others.
		q.lastSerial++
		if _, taken := q.streams[q.lastSerial]; !taken {
			q.streams[q.lastSerial] = nil
			return q.lastSerial
		}
	}
}

func (q *queue) freeSeat(s serial, entries int) (empty, failed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.streams, s)
	q.taken -= entries
	return len(q.streams) == 0, q.failure != nil
}

func (q *queue) attach(s *Stream) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.streams[s.seat.serial] = s
	q.passOnFailure(s)
}

func (q *queue) detach(s *Stream) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.streams[s.seat.serial] = nil
}
