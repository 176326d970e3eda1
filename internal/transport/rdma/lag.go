package rdma

import (
	"runtime"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/transport"
)

const lagTick = transport.AnswerLimit / 10

// A lagMeter watches, during a handshake, whether this process is too busy to run its goroutines
// in time. Thousands of dials at once make it so, and an answer then cannot get through.
type lagMeter struct {
	mu sync.Mutex
	// All are zero while it is stopped.
	begun, due, lastLate time.Time
}

func (m *lagMeter) start() (stop func()) {
	stopped := make(chan struct{})
	m.reset(time.Now())
	go func() {
		for m.tick() {
			select {
			case <-time.After(lagTick):
				runtime.Gosched() // a goroutine that a timer wakes has jumped the queue
			case <-stopped:
				return
			}
		}
	}()
	return func() {
		close(stopped)
		m.reset(time.Time{})
	}
}

func (m *lagMeter) reset(begun time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.begun, m.due, m.lastLate = begun, begun, time.Time{}
}

// tick reports whether another is wanted.
func (m *lagMeter) tick() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.begun) >= transport.LagLimit {
		return false
	}
	if time.Since(m.due) > lagTick {
		m.lastLate = time.Now()
	}
	m.due = time.Now().Add(lagTick)
	return true
}

// excusesPeer reports whether the peer has yet to have its time with this process listening.
func (m *lagMeter) excusesPeer() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.begun) < transport.LagLimit && (time.Since(m.due) > lagTick || time.Since(m.lastLate) < transport.AnswerLimit)
}
