package shm

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// patience says whether a handshake is still worth waiting for. Its clock runs only while
// this process keeps up: among thousands of dials, a handshake waits for a processor far
// longer than for its peer.
type patience struct{ overdue atomic.Bool }

func (p *patience) alive() bool { return !p.overdue.Load() }

// start starts the clock, which runs out a little before the dial first asks.
func (p *patience) start() (stop func()) {
	const steps = 10
	done := make(chan struct{})
	go func() {
		for range steps {
			select {
			case <-done:
				return
			case <-time.After(transport.AnswerLimit / 2 / steps):
				runtime.Gosched() // a goroutine that a timer wakes has jumped the queue
			}
		}
		p.overdue.Store(true)
		<-done
		p.overdue.Store(false)
	}()
	return func() { close(done) }
}
