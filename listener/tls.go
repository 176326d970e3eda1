package listener

import (
	"context"
	"log/slog"
	"net"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
)

const (
	// handshakeLimit is how long a peer has to finish TLS's handshake.
	handshakeLimit = 10 * time.Second
	// maxHandshakes is how many peers can be at it. Further ones wait in their
	// transport's backlog.
	maxHandshakes = 8192
	// maxFinished is how many may be waiting for Accept before no more are begun.
	maxFinished = 32
)

// A handshakeLimiter bounds one sub-listener's TLS handshakes. They run side by side, so
// that Accept gives only peers that have passed, and a slow one holds up nobody.
type handshakeLimiter struct {
	begun, finished chan struct{} // semaphores, which a connection holds until Accept has it
}

func newHandshakeLimiter() handshakeLimiter {
	return handshakeLimiter{make(chan struct{}, maxHandshakes), make(chan struct{}, maxFinished)}
}

// protect starts a connection's handshake, and returns when there is room for the next.
func (p *port) protect(conn net.Conn, from subListener, limiter handshakeLimiter) {
	if !p.acquire(limiter.begun) {
		netconn.Reset(conn)
		return
	}
	p.running.Go(func() {
		defer func() { <-limiter.begun }()
		ctx, cancel := context.WithTimeout(p.open, handshakeLimit)
		defer cancel()
		protected, err := netconn.Protect(ctx, p.options.Network, conn, p.handshake)
		switch {
		case err == nil && p.acquire(limiter.finished):
			p.deliver(protected, from)
			<-limiter.finished
		case err == nil:
			netconn.Reset(protected)
		case !p.hasEnded():
			p.options.LogRepeated(slog.LevelWarn, "TLS handshake failed", slog.Any("peer", conn.RemoteAddr()), slog.Any("error", err))
		}
	})
	if p.acquire(limiter.finished) { // only to wait while they are all taken
		<-limiter.finished
	}
}

// acquire takes a semaphore, unless the listener closes first.
func (p *port) acquire(semaphore chan<- struct{}) bool {
	select {
	case semaphore <- struct{}{}:
		return true
	case <-p.open.Done():
		return false
	}
}
