package shm

import (
	"slices"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/verbs"
)

// A watch is one carrier as the queue sees it.
type watch struct {
	queue     *queue
	id        verbs.RequestID
	own, peer *words
	// starved is our own copy of that word, which the peer could change.
	starved atomic.Bool

	// watched says that it is in the queue's list. It changes under the queue's lock, which
	// also guards the rest.
	watched    atomic.Bool
	stopped    bool   // the segment may be gone
	head, tail uint32 // as the last sweep found them
	quiet      int    // what watching has cost since the last news
}

func (w *watch) hasNews() bool {
	return w.own.head.Load() != w.head || w.starved.Load() && w.peer.tail.Load() != w.tail
}

// takeNews comes before the trunk looks, so that anything later is news again.
func (w *watch) takeNews() {
	if w.quiet, w.head = 0, w.own.head.Load(); w.starved.Load() {
		w.tail = w.peer.tail.Load()
	}
}

func (w *watch) setStarved(starved bool) {
	if starved == w.starved.Load() {
		return
	}
	if w.starved.Store(starved); starved {
		w.own.starved.Store(1)
	} else {
		w.own.starved.Store(0)
	}
}

// start has Poll look at the carrier, without waiting for the doorbell.
func (w *watch) start() {
	if !w.watched.Load() {
		w.queue.mu.Lock()
		defer w.queue.mu.Unlock()
		w.queue.add(w)
	}
}

// alert is start for a carrier whose doorbell has rung, and so ends a Wait.
func (w *watch) alert() {
	q := w.queue
	q.mu.Lock()
	q.add(w)
	wasArmed := q.armed
	if q.armed = false; wasArmed {
		for _, other := range q.watched {
			other.own.attentive.Store(1) // one doorbell is enough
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

// stop is for good. The queue never touches the segment again.
func (w *watch) stop() {
	q := w.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	w.stopped = true
	if i := slices.Index(q.watched, w); i >= 0 {
		q.watched = slices.Delete(q.watched, i, i+1)
	}
}
