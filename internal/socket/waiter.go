package socket

import (
	"sync"
	"sync/atomic"
	"time"
)

// A Waiter is where one goroutine at a time sleeps. That goroutine loops: check
// Expired, try its work, receive from Woken. A wake-up is never lost between
// the try and the receive, and may come for nothing.
type Waiter struct {
	woken   chan struct{}
	expired atomic.Bool
	onWake  atomic.Pointer[func()]

	mu       sync.Mutex
	deadline time.Time // zero unless the timer is running
	timer    *time.Timer
}

// NewWaiter returns a Waiter with no deadline.
func NewWaiter() *Waiter {
	return &Waiter{woken: make(chan struct{}, 1)}
}

// Woken gives a value after each Wake, and when the deadline passes.
func (w *Waiter) Woken() <-chan struct{} { return w.woken }

// Wake never blocks.
func (w *Waiter) Wake() {
	call := w.takeOnWake()
	if w.signal(); call == nil {
		// The sleeper may have set it meanwhile, and found the channel empty.
		if call = w.takeOnWake(); call == nil {
			return
		}
		w.signal() // it may also have received already, and be in its next wait
	}
	(*call)()
}

func (w *Waiter) signal() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

// OnWake has the next Wake call a function too, after it has sent. Any lock may be held then.
func (w *Waiter) OnWake(call *func()) { w.onWake.Store(call) }

// CancelOnWake reports whether it is in time to prevent that call.
func (w *Waiter) CancelOnWake() (inTime bool) { return w.takeOnWake() != nil }

func (w *Waiter) takeOnWake() *func() {
	if w.onWake.Load() == nil {
		return nil
	}
	return w.onWake.Swap(nil)
}

// Expired reports whether the deadline has passed.
func (w *Waiter) Expired() bool { return w.expired.Load() }

// Set replaces the deadline. The zero time means none.
func (w *Waiter) Set(deadline time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
	}
	w.deadline = time.Time{}
	if deadline.IsZero() {
		w.expired.Store(false)
		return
	}
	now := time.Now()
	left := deadline.Sub(now)
	if left <= 0 {
		w.expire()
		return
	}
	w.expired.Store(false)
	w.deadline = now.Add(left) // on the monotonic clock, like the timer
	if w.timer == nil {
		w.timer = time.AfterFunc(left, w.timerFired)
	} else {
		w.timer.Reset(left)
	}
}

// timerFired looks at the clock, since it may run for a deadline that has been replaced.
func (w *Waiter) timerFired() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.deadline.IsZero() && time.Until(w.deadline) <= 0 {
		w.expire()
	}
}

func (w *Waiter) expire() {
	w.expired.Store(true)
	w.Wake()
}
