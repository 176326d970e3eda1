package shm

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/verbs"
)

// A QP is watched until that has cost about as much as being woken for it.
// The unit is one look at an empty ring.
const (
	quietLimit = 4096
	armCost    = quietLimit / 8
)

// A queue is a completion queue that no device fills: Poll sweeps the QPs
// themselves. It watches only those that have been busy of late, so that idle
// ones cost nothing. The peers of the others ring their doorbells.
type queue struct {
	events chan struct{}
	closed chan struct{}
	// armed changes under mu. While it is set, no QP is attentive unless its
	// doorbell has been rung.
	armed atomic.Bool

	mu      sync.Mutex
	watched []*queuePair
	// swept is what the last sweep found. The next waits until all that has been
	// handed out, so no QP can crowd the others out.
	swept  []verbs.Completion
	handed int
}

func newQueue() *queue { return &queue{events: make(chan struct{}, 1), closed: make(chan struct{})} }

func (q *queue) Poll(completions []verbs.Completion) (count int, _ error) {
	q.mu.Lock()
	count = q.handOut(completions)
	if count < len(completions) {
		q.sweep()
		count += q.handOut(completions[count:])
	}
	q.mu.Unlock()
	return count, nil
}

func (q *queue) handOut(completions []verbs.Completion) int {
	count := copy(completions, q.swept[q.handed:])
	q.handed += count
	return count
}

// sweep takes all that the watched QPs have.
func (q *queue) sweep() {
	q.swept, q.handed = q.swept[:0], 0
	tired := false
	for _, p := range q.watched {
		if p.hasNews() {
			p.quiet, q.swept = 0, p.poll(q.swept)
		} else if p.quiet++; p.quiet > quietLimit {
			tired = true
		}
	}
	if tired {
		q.dropQuiet()
	}
}

func (q *queue) dropQuiet() {
	q.watched = slices.DeleteFunc(q.watched, func(p *queuePair) bool {
		if p.quiet <= quietLimit {
			return false
		}
		// Both stores come before the last look: whoever has news later sees one.
		p.watched.Store(false)
		p.in.attentive.Store(0)
		if p.hasNews() {
			p.watched.Store(true)
			return false
		}
		return true
	})
}

func (q *queue) Arm() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.armed.Store(true)
	for _, p := range q.watched {
		p.quiet += armCost
		p.in.attentive.Store(0)
	}
	return nil
}

func (q *queue) Wait(ctx context.Context) error {
	select {
	case <-q.events:
		return nil
	case <-q.closed:
		return net.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (q *queue) Close() error {
	close(q.closed)
	return nil
}

// open lets a new QP take messages, from its first doorbell on.
func (q *queue) open(p *queuePair) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p.state = qpOpen
}

// watch has Poll look at a QP.
func (q *queue) watch(p *queuePair) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.add(p)
}

func (q *queue) add(p *queuePair) {
	if p.state != qpOpen || p.watched.Load() {
		return
	}
	q.watched = append(q.watched, p)
	p.quiet = 0
	p.watched.Store(true)
	if !q.armed.Load() {
		p.in.attentive.Store(1)
	}
}

// alert is watch for a QP that has news, and so ends a Wait.
func (q *queue) alert(p *queuePair) {
	q.mu.Lock()
	q.add(p)
	wasArmed := q.armed.Swap(false)
	if wasArmed {
		for _, other := range q.watched {
			other.in.attentive.Store(1) // one doorbell is enough
		}
	}
	q.mu.Unlock()
	if wasArmed {
		select {
		case q.events <- struct{}{}:
		default:
		}
	}
}

func (q *queue) remove(p *queuePair) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p.state = qpClosed
	if i := slices.Index(q.watched, p); i >= 0 {
		q.watched = slices.Delete(q.watched, i, i+1)
	}
}
