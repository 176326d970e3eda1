package shm

import (
	"context"
	"time"
)

const (
	// maxPending is how many diallers can be in their handshake. One more takes the place of
	// the oldest once that has had pendingGrace, so silent ones cannot keep others out.
	maxPending   = 1024
	pendingGrace = 100 * time.Millisecond
	// handshakeLimit is how long a dialler has otherwise.
	handshakeLimit = 10 * time.Second
)

// pending has the latest handshakes. Only the goroutine that accepts sockets uses it.
type pending struct {
	latest []pendingHandshake // the oldest first
}

type pendingHandshake struct {
	begun  time.Time
	done   <-chan struct{}
	cancel context.CancelCauseFunc
}

// begin returns the context of one more, and what ends it.
func (p *pending) begin(ctx context.Context) (_ context.Context, done func()) {
	for len(p.latest) > 0 && (p.latest[0].isDone() || len(p.latest) == maxPending) {
		oldest := p.latest[0]
		select {
		case <-oldest.done:
		case <-time.After(time.Until(oldest.begun.Add(pendingGrace))):
			oldest.cancel(errStalled)
		}
		p.latest = p.latest[1:]
	}
	ctx, cancel := context.WithCancelCause(ctx)
	limit := time.AfterFunc(handshakeLimit, func() { cancel(errStalled) })
	p.latest = append(p.latest, pendingHandshake{time.Now(), ctx.Done(), cancel})
	return ctx, func() {
		limit.Stop()
		cancel(nil)
	}
}

func (h pendingHandshake) isDone() bool {
	select {
	case <-h.done:
		return true
	default:
		return false
	}
}
