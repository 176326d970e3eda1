package dial

import (
	"sync"
	"time"
)

// A stopwatch adds up the time that an attempt spends on its own device.
type stopwatch struct {
	mu      sync.Mutex
	total   time.Duration
	started time.Time // zero unless it is running
}

func (w *stopwatch) start() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.started = time.Now()
}

func (w *stopwatch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.total, w.started = w.total+time.Since(w.started), time.Time{}
}

// read runs a little ahead while it is running, so that whoever sleeps by it does sleep.
func (w *stopwatch) read() time.Duration {
	const ahead = 10 * time.Millisecond
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.started.IsZero() {
		return w.total
	}
	return w.total + time.Since(w.started) + ahead
}
