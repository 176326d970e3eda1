package rdma

import (
	"context"
	"time"
)

const (
	minBacklog, maxBacklog = 4, 128
	// handshakeLimit is how long a dialler has to confirm our reply. After
	// handshakeGrace it gives its slot up to any request that needs one.
	handshakeLimit = 30 * time.Second
	handshakeGrace = 5 * time.Second
)

// A backlog has a slot for each connection that is in its handshake or waiting
// to be accepted. Further requests wait in the connection manager, where they pin nothing.
type backlog struct {
	slots chan struct{}
	evict chan struct{} // a stalled handshake that receives from this gives up
}

// newBacklog keeps connections that were never accepted to half of the limit.
func newBacklog(memlockLimit uint64, footprint int) backlog {
	slots := max(minBacklog, min(memlockLimit/2/uint64(footprint), maxBacklog))
	return backlog{slots: make(chan struct{}, slots), evict: make(chan struct{})}
}

func (b backlog) acquire(ctx context.Context) error {
	select {
	case b.slots <- struct{}{}:
		return nil
	default:
	}
	for evict := b.evict; ; evict = nil {
		select {
		case b.slots <- struct{}{}:
			return nil
		case evict <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (b backlog) release() { <-b.slots }

// confirmContext returns a context for waiting on a dialler's confirmation.
func (b backlog) confirmContext(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithTimeout(ctx, handshakeLimit)
	grace := time.AfterFunc(handshakeGrace, func() {
		select {
		case <-b.evict:
			cancel()
		case <-ctx.Done():
		}
	})
	return ctx, func() {
		grace.Stop()
		cancel()
	}
}
