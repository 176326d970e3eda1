package shm

import (
	"slices"
	"sync/atomic"
	"time"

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
	watched     atomic.Bool
	stopped     bool   // the segment may be gone
	head, tail  uint32 // as the last sweep found them
	left        bool   // the trunk has left bytes for later
	subscribers uint32
	interrupted bool // the next nap is to end at once
	quiet       int  // what watching has cost since the last news
}

func (w *watch) hasNews() bool {
	return w.left || w.own.head.Load() != w.head || w.starved.Load() && w.peer.tail.Load() != w.tail
}

// takeNews comes before the trunk looks, so that anything later is news again.
func (w *watch) takeNews() {
	if w.quiet, w.left, w.head = 0, false, w.own.head.Load(); w.starved.Load() {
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

// alert is start for a carrier whose doorbell has rung. It reports whether it has ended a Wait or a
// nap, which a poll is sure to follow.
func (w *watch) alert() (ended bool) {
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	w.queue.add(w)
	return w.queue.wake()
}

// again makes news of the bytes that the trunk has left.
func (w *watch) again() {
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	w.left = true
	w.queue.add(w)
	w.queue.wake()
}

func (w *watch) addSubscribers(n int) {
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	if w.subscribers += uint32(n); !w.stopped {
		w.own.subscribed.Store(w.subscribers)
	}
}

// Nap implements poller.Napper. The peers of other carriers still ring their doorbells.
func (w *watch) Nap(limit time.Duration) (woken bool) {
	q := w.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if woken = !w.stopped; woken && q.armed && !w.interrupted && w.own.attention.CompareAndSwap(asleep, napping) {
		q.napper = w
		word := &w.own.attention // under the lock, since Go's check for nil reads the segment
		q.mu.Unlock()
		woken = sleepOn(word, napping, limit)
		q.mu.Lock()
	}
	q.napper, w.interrupted = nil, false
	q.add(w)
	q.disarm()
	return woken
}

// Interrupt implements poller.Napper.
func (w *watch) Interrupt() {
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	if w.interrupted = true; w.queue.napper == w {
		w.endNap()
	}
}

// endNap changes the word first, for a thread that has yet to reach the kernel.
func (w *watch) endNap() {
	if !w.stopped {
		w.own.attention.CompareAndSwap(napping, asleep)
		wakeSleeper(&w.own.attention)
	}
}

// stop is for good. The queue never touches the segment again.
func (w *watch) stop() {
	q := w.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.napper == w {
		w.endNap()
	}
	w.stopped = true
	if i := slices.Index(q.watched, w); i >= 0 {
		q.watched = slices.Delete(q.watched, i, i+1)
	}
}
