package trunk

import (
	"sync/atomic"
	"time"
)

// budgetInUse is how much of windowBudget the process's streams have.
var budgetInUse atomic.Int64

// A window is how many of a stream's bytes we have promised to hold. Beyond roomyWindow
// it follows the rate at which the program reads, so a peer alone cannot make it grow. Room
// that has been granted is never withdrawn: a window shrinks by not granting it again.
type window struct {
	size  int
	fixed bool
	// room is what the peer may still send, and owed what it is yet to be granted. With
	// the unread bytes they add up to size. Both can be negative.
	room, owed int
	charged    int // to the budget

	read  int // since the size was last judged
	since time.Time
}

func newWindow(fixedSize int) window {
	size := min(max(fixedSize, initialWindow), maxWindow)
	return window{size: size, fixed: fixedSize != 0, room: initialWindow, owed: size - initialWindow}
}

// fix gives the window a size for good, or as much of it as the budget allows. It reports whether a grant is due.
func (w *window) fix(size int) bool {
	for size = min(max(size, initialWindow), maxWindow); size > w.size && !w.charge(size); {
		size = max(size/2, w.size)
	}
	w.owed, w.size, w.fixed = w.owed+size-w.size, size, true
	return w.owed > 0
}

// arrive reports whether the peer had room for so many bytes.
func (w *window) arrive(n int) bool {
	w.room -= n
	return w.room >= -overdraft
}

// growIfFull reports whether it has.
func (w *window) growIfFull() bool {
	if w.room > 0 || w.fixed || w.size >= roomyWindow || budgetInUse.Load() >= windowBudget/4 || !w.charge(roomyWindow) {
		return false
	}
	w.owed, w.size = w.owed+roomyWindow-w.size, roomyWindow
	return true
}

// consume says that bytes are no longer held.
func (w *window) consume(n int) {
	w.owed += n
	if w.read += n; w.read >= w.size {
		w.tune()
	}
	if w.owed >= 0 {
		w.chargeAtMost(w.size)
	}
}

func (w *window) grantDue() bool { return w.owed >= w.size/4 }

func (w *window) grant() (n int) {
	n, w.room, w.owed = w.owed, w.room+w.owed, 0
	return n
}

func (w *window) tune() {
	now := time.Now()
	switch took := now.Sub(w.since); {
	case w.fixed:
	case took < fastWindow && w.size < maxWindow && w.charge(2*w.size):
		w.owed, w.size = w.owed+w.size, 2*w.size
	case took > slowWindow && w.size > initialWindow:
		w.owed, w.size = w.owed-w.size/2, w.size/2
	}
	w.read, w.since = 0, now
}

// charge leaves room for many more of that size. An idle stream keeps what it has, and a
// few large ones must not starve all that come later.
func (w *window) charge(size int) bool {
	const others = 32
	more := int64(max(0, size-initialWindow-w.charged))
	if budgetInUse.Add(more)+others*int64(size) > windowBudget {
		budgetInUse.Add(-more)
		return false
	}
	w.charged += int(more)
	return true
}

// chargeAtMost is for a stream that can no longer hold more than so many bytes.
func (w *window) chargeAtMost(held int) {
	if excess := w.charged - max(0, held-initialWindow); excess > 0 {
		w.charged -= excess
		budgetInUse.Add(-int64(excess))
	}
}
