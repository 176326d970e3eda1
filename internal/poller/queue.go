package poller

import (
	"sync"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/verbs"
)

// A queue is a CQ, and the handlers that share it. Anybody may poll it.
type queue struct {
	cq      CQ
	entries int

	// software says that the device is the kernel's own threads, which a spin would keep from a CPU.
	software bool

	callerPolling atomic.Bool  // a caller is waiting for all now
	callerPolled  atomic.Bool  // one has since the event loop last looked
	subscribers   atomic.Int32 // how many are waiting and not polling
	unsubscriber  func()
	roused        chan struct{}
	expecting     atomic.Int32 // how many slots have called ExpectUnasked
	// These belong to whoever has set callerPolling.
	callerScheduler scheduler
	newcomers       Policy
	// events is held by whoever arms the CQ and sleeps: the event loop, or a caller who naps.
	// Nobody waits for it.
	events sync.Mutex

	// mu is held from a poll until its completions are handled, which keeps
	// them in order whoever polls.
	mu          sync.Mutex
	completions [64]verbs.Completion
	// handlers has an entry for each slot, which is nil unless one is attached.
	handlers map[slotID]Handler
	reserved int // entries, by all slots
	lastSlot slotID
	failure  error
}

func startQueue(cq CQ, entries int, software bool) *queue {
	q := &queue{
		cq: cq, entries: entries, software: software,
		roused: make(chan struct{}, 1), callerScheduler: newScheduler(), handlers: map[slotID]Handler{},
	}
	q.unsubscriber = q.unsubscribe
	loop := newEventLoop(q)
	go func() { q.fail(loop.run()) }()
	return q
}

// close also rouses the event loop, or it would stand by after everything else has gone.
func (q *queue) close() error {
	defer q.subscribe()
	return q.cq.Close()
}

func (q *queue) subscribe() {
	if q.subscribers.Add(1) == 1 {
		q.rouse()
	}
}

// rouse has an event loop that stands by think again.
func (q *queue) rouse() {
	select {
	case q.roused <- struct{}{}:
	default:
	}
}

func (q *queue) unsubscribe() { q.subscribers.Add(-1) }

// drain handles at least the completions that are there when it is called.
func (q *queue) drain() {
	q.mu.Lock()
	// Busy QPs could keep it going for ever, hence a bound. See CQ.
	left, count := 2*q.reserved, q.poll()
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

// poll needs mu.
func (q *queue) poll() int {
	count, err := q.cq.Poll(q.completions[:])
	for batch := q.completions[:count]; len(batch) > 0; {
		owner, run := slotOf(batch[0].ID), 1
		for run < len(batch) && slotOf(batch[run].ID) == owner {
			run++
		}
		// A QP that has been detached still has its flushes coming.
		if handler := q.handlers[owner]; handler != nil {
			handler.Complete(batch[:run])
		}
		batch = batch[run:]
	}
	if err != nil {
		q.failLocked(err)
	}
	return count
}

func (q *queue) fail(cause error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.failLocked(cause)
}

// failLocked tells every handler: any of them may have lost a completion.
func (q *queue) failLocked(cause error) {
	if q.failure != nil {
		return
	}
	q.failure = cause
	for _, handler := range q.handlers {
		if handler != nil {
			handler.Fail(cause)
		}
	}
}

func (q *queue) vacancy(entries int) (slots int, room bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.handlers), q.failure == nil && entries <= q.entries-q.reserved
}

func (q *queue) addSlot(entries int) slotID {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.reserved += entries
	for {
		// IDs wrap, and a slot can outlive four billion others.
		q.lastSlot++
		if _, taken := q.handlers[q.lastSlot]; !taken {
			q.handlers[q.lastSlot] = nil
			return q.lastSlot
		}
	}
}

func (q *queue) removeSlot(id slotID, entries int) (empty, failed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.handlers, id)
	q.reserved -= entries
	return len(q.handlers) == 0, q.failure != nil
}

func (q *queue) setHandler(id slotID, handler Handler) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.handlers[id] = handler; handler != nil && q.failure != nil {
		handler.Fail(q.failure)
	}
}
