// Package poller shares a few completion queues among the queue pairs of a device, and
// decides how callers wait for them. It knows nothing of what the completions mean.
//
// Whoever polls, be it a blocked caller or a queue's goroutine, hands each completion to
// the Handler of the Slot that its ID names. So progress never depends on the program.
//
// Locks are taken in this order: a pool's createMu, its mu, a queue's mu, and whatever a
// Handler takes. Only the first is held across a kernel command.
package poller

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"

	"github.com/rdmaconn/rdmaconn/verbs"
)

// A CQ behaves like a verbs.CQ. Only each QP's completions need be in order, but none
// waits behind more than twice what all the QPs can have outstanding.
type CQ interface {
	Poll([]verbs.Completion) (int, error)
	Arm() error
	Wait(context.Context) error
	Close() error
}

// After the first few, each new CQ is twice the size of the one before, within these bounds, unless
// one slot needs more. A card's CQ is pinned memory, so larger steps would crowd out queue pairs.
const (
	minQueueEntries = 1<<10 - 1
	maxQueueEntries = 1<<15 - 1
)

// Parallelism is how many CQs a device's QPs are spread over, and how many trunks a busy peer gets.
// Bytes are copied under the lock of each. Four cores copy as fast as 100 Gb/s.
func Parallelism() int { return min(max(runtime.GOMAXPROCS(0)/4, 1), 4) }

// A Pool is the completion queues of one device.
type Pool struct {
	createCQ   func(entries int) (CQ, error)
	minEntries int
	maxEntries int
	limit      int // the device's
	software   bool
	width      int // how many queues are made before any is shared, and kept when they are empty

	// createMu is held while a CQ is made, so that a burst of connections makes one.
	createMu sync.Mutex

	mu      sync.Mutex
	queues  []*queue
	slots   int // with those that are still waiting for a queue
	retired error
}

// NewPool returns a pool for a device whose CQs hold up to maxEntries.
func NewPool(maxEntries int, createCQ func(entries int) (CQ, error)) *Pool {
	return &Pool{createCQ: createCQ, minEntries: minQueueEntries, maxEntries: min(maxEntries, maxQueueEntries), limit: maxEntries, width: 1}
}

// ForSoftware says that the device is the kernel's own threads. It comes before Reserve.
func (p *Pool) ForSoftware() { p.software = true }

// Spread has the pool make some CQs before it shares one, each on a completion vector of its own. It
// comes before Reserve.
func (p *Pool) Spread() { p.width = Parallelism() }

// NewUnboundedPool returns a pool whose CQs cannot overflow.
func NewUnboundedPool(createCQ func() CQ) *Pool {
	p := NewPool(math.MaxInt32, func(int) (CQ, error) { return createCQ(), nil })
	p.minEntries, p.maxEntries = math.MaxInt32, math.MaxInt32
	p.Spread()
	return p
}

// Reserve finds room for a QP that can have so many completions outstanding.
func (p *Pool) Reserve(entries int) (Slot, error) {
	if entries > p.limit {
		return Slot{}, fmt.Errorf("the device's CQs hold %d entries, and a stream needs %d", p.limit, entries)
	}
	if err := p.retain(); err != nil {
		return Slot{}, err
	}
	if slot, found := p.reserveVacant(entries, p.width); found {
		return slot, nil
	}
	slot, err := p.reserveInNewQueue(entries)
	if err == nil {
		return slot, nil
	}
	if slot, found := p.reserveVacant(entries, 0); found {
		return slot, nil
	}
	p.release()
	return Slot{}, err
}

// retain keeps the pool, and so its device, open until release.
func (p *Pool) retain() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.retired == nil {
		p.slots++
	}
	return p.retired
}

func (p *Pool) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.slots--
}

// reserveVacant takes the queue with the fewest slots among the first few, or else a later one. It
// shares none until there are as many as are wanted.
func (p *Pool) reserveVacant(entries, wanted int) (_ Slot, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var best *queue
	fewest := math.MaxInt
	for i, q := range p.queues {
		if slots, room := q.vacancy(entries); room && slots < fewest && (best == nil || i < p.width) {
			best, fewest = q, slots
		}
	}
	if best == nil || fewest > 0 && len(p.queues) < wanted {
		return Slot{}, false
	}
	return Slot{pool: p, queue: best, id: best.addSlot(entries), entries: entries}, true
}

func (p *Pool) reserveInNewQueue(entries int) (Slot, error) {
	p.createMu.Lock()
	defer p.createMu.Unlock()
	if slot, found := p.reserveVacant(entries, p.width); found {
		return slot, nil
	}
	size := max(p.nextSize(), entries)
	cq, err := p.createCQ(size)
	if err != nil {
		return Slot{}, err
	}
	q := startQueue(cq, size, p.software)
	slot := Slot{pool: p, queue: q, id: q.addSlot(entries), entries: entries}

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queues = append(p.queues, q); p.retired != nil {
		q.fail(p.retired)
	}
	return slot, nil
}

func (p *Pool) nextSize() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	entries := p.minEntries
	for _, q := range p.queues[min(p.width-1, len(p.queues)):] {
		entries = max(entries, 2*q.entries+1)
	}
	return min(entries, p.maxEntries)
}

// free gives a slot's entries back, and closes its queue if that is no longer needed.
func (p *Pool) free(s *Slot) {
	p.mu.Lock()
	empty, failed := s.queue.removeSlot(s.id, s.entries)
	// The first queues stay, for a program whose connections come and go.
	unneeded := empty && (failed || slices.Index(p.queues, s.queue) >= p.width)
	if unneeded {
		p.queues = slices.DeleteFunc(p.queues, func(q *queue) bool { return q == s.queue })
	}
	p.mu.Unlock()

	if unneeded {
		_ = s.queue.close() // it has no users, so only a failed device can refuse
	}
	p.release()
}

// Drain handles the completions that every queue has now.
func (p *Pool) Drain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, q := range p.queues {
		q.drain()
	}
}

// Retire fails every handler, and gives out no more slots. It reports whether those have
// all been freed, in which case the pool is closed.
func (p *Pool) Retire(cause error) (closed bool) {
	p.mu.Lock()
	p.retired = cause
	for _, q := range p.queues {
		q.fail(cause)
	}
	closed = p.slots == 0
	p.mu.Unlock()

	if closed {
		_ = p.Close() // a device that is gone refuses
	}
	return closed
}

// Close frees a pool whose slots have all been freed.
func (p *Pool) Close() error {
	p.mu.Lock()
	queues := p.queues
	p.queues = nil
	p.mu.Unlock()

	var err error
	for _, q := range queues {
		err = errors.Join(err, q.close())
	}
	return err
}

// Usage is a snapshot of one CQ.
type Usage struct {
	Entries, Reserved  int
	Slots, Subscribers int
	CallerPolling      bool
}

// Usage has an entry for each CQ, the oldest first.
func (p *Pool) Usage() (usage []Usage) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, q := range p.queues {
		q.mu.Lock()
		usage = append(usage, Usage{q.entries, q.reserved, len(q.handlers), int(q.subscribers.Load()), q.callerPolling.Load()})
		q.mu.Unlock()
	}
	return usage
}
