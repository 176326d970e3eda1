package shm

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/verbs"
)

// A carrier is watched until that has cost about as much as being woken for it.
// The unit is one look at an empty ring.
const (
	quietLimit = 4096
	armCost    = quietLimit / 8
)

// A queue is a completion queue that no device fills: Poll sweeps the carriers
// themselves. It watches only those that have been busy of late, so that idle
// ones cost nothing. The peers of the others ring their doorbells.
type queue struct {
	events chan struct{}
	closed chan struct{}
	// waiting is set during a Wait, which a poll follows.
	waiting atomic.Bool

	mu sync.Mutex
	// While armed is set, no carrier is attentive unless its doorbell has been rung.
	armed   bool
	watched []*watch
	napper  *watch // nil unless a caller naps
	// swept is what the last sweep found. The next waits until all that has been
	// handed out, so no carrier can crowd the others out.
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

// sweep makes a completion for each watched carrier that has news.
func (q *queue) sweep() {
	q.swept, q.handed = q.swept[:0], 0
	tired := false
	for _, w := range q.watched {
		if w.hasNews() {
			w.takeNews()
			q.swept = append(q.swept, verbs.Completion{ID: w.id})
		} else if w.quiet++; w.quiet > quietLimit {
			tired = true
		}
	}
	if tired {
		q.dropQuiet()
	}
}

func (q *queue) dropQuiet() {
	q.watched = slices.DeleteFunc(q.watched, func(w *watch) bool {
		if w.quiet <= quietLimit {
			return false
		}
		// Both stores come before the last look: whoever has news later sees one.
		w.watched.Store(false)
		w.own.attention.Store(asleep)
		if w.hasNews() {
			w.watched.Store(true)
			return false
		}
		return true
	})
}

func (q *queue) Arm() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.armed = true
	for _, w := range q.watched {
		w.quiet += armCost
		w.own.attention.Store(asleep)
	}
	return nil
}

func (q *queue) disarm() {
	q.armed = false
	for _, w := range q.watched {
		w.own.attention.Store(attentive)
	}
}

// wake reports whether anybody was asleep.
func (q *queue) wake() bool {
	switch {
	case q.napper != nil:
		q.napper.endNap()
		return true
	case q.armed:
		q.disarm() // one doorbell is enough
		select {
		case q.events <- struct{}{}:
		default:
		}
	}
	return q.waiting.Load()
}

func (q *queue) Wait(ctx context.Context) error {
	q.waiting.Store(true)
	defer q.waiting.Store(false)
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

func (q *queue) add(w *watch) {
	if w.stopped || w.watched.Load() {
		return
	}
	q.watched = append(q.watched, w)
	w.quiet = 0
	w.watched.Store(true)
	if !q.armed {
		w.own.attention.Store(attentive)
	}
}
