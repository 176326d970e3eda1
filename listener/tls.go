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

// A tlsGate runs handshakes side by side, so that Accept gives only peers that have
// passed, and a slow one holds up nobody. Each door has its own.
type tlsGate struct {
	begun, finished chan struct{} // a value for each connection, until Accept has it
}

func newTLSGate() tlsGate {
	return tlsGate{make(chan struct{}, maxHandshakes), make(chan struct{}, maxFinished)}
}

// admit returns when there is room for the next connection.
func (p *port) admit(conn net.Conn, from door, gate tlsGate) {
	if !p.enter(gate.begun) {
		netconn.Reset(conn)
		return
	}
	p.pumping.Go(func() {
		defer func() { <-gate.begun }()
		ctx, cancel := context.WithTimeout(p.open, handshakeLimit)
		defer cancel()
		protected, err := netconn.Protect(ctx, p.network, conn, p.handshake)
		switch {
		case err == nil && p.enter(gate.finished):
			p.deliver(protected, from)
			<-gate.finished
		case err == nil:
			netconn.Reset(protected)
		case !p.isClosed():
			p.log(slog.LevelWarn, "TLS handshake failed", slog.Any("peer", conn.RemoteAddr()), slog.Any("error", err))
		}
	})
	if p.enter(gate.finished) { // only to wait while they are all taken
		<-gate.finished
	}
}

// enter takes a place, unless the listener closes first.
func (p *port) enter(places chan<- struct{}) bool {
	select {
	case places <- struct{}{}:
		return true
	case <-p.open.Done():
		return false
	}
}
