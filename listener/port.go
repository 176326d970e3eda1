package listener

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/control"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A port is one port number on all of its transports. Its goroutines never point back
// to the Listener, so that becomes unreachable when the program drops it.
type port struct {
	options transport.ListenOptions

	// These do not change once started is closed.
	address *net.TCPAddr
	socket  *net.TCPListener // nil without TCP, or if that is emulated
	subs    []subListener    // in the order in which they were opened
	started chan struct{}

	handshake secure.Handshake // nil without TLS
	accepted  chan acceptResult
	running   sync.WaitGroup
	admitTCP  func(net.Conn) // see control.go

	closeOnce sync.Once
	closed    atomic.Bool
	open      context.Context // ends with Close, or after a hand-over with the last Accept
	stop      context.CancelFunc
}

// A subListener is one transport's part of a port.
type subListener struct {
	transport.Properties
	// One of these is set. A transport that is disabled never comes up.
	listener transport.Listener
	disabled *fallback.Reason
}

// down returns why no connection can come at present, or nil.
func (s subListener) down() *fallback.Reason {
	if s.disabled != nil {
		return s.disabled
	}
	return s.listener.Down()
}

type acceptResult struct {
	conn net.Conn
	err  error
}

func newPort(options transport.Options, tcp transport.TCPStack) *port {
	p := &port{started: make(chan struct{}), accepted: make(chan acceptResult)}
	p.options = transport.ListenOptions{Options: options, RDMAChanged: p.logRDMAChange, Ports: new(trunk.Ports)}
	p.open, p.stop = context.WithCancel(context.Background())
	if options.WithTCP {
		p.options.Control = control.NewPort(p.open, tcp.Peek, p.release)
	}
	if options.TLS != nil {
		p.handshake = secure.Server(options.TLS)
	}
	return p
}

// start follows bind.
func (p *port) start() {
	if why, _ := p.rdmaDown(); why != nil {
		p.logRDMA(why)
	}
	close(p.started)
	for _, sub := range p.subs {
		if sub.disabled == nil {
			p.running.Go(func() { p.acceptLoop(sub) })
		}
	}
}

// acceptLoop holds one connection at most, unless it must read ahead. The rest wait in their
// transport's backlog.
func (p *port) acceptLoop(from subListener) {
	limiter := newHandshakeLimiter()
	admit := func(conn net.Conn) { p.admit(conn, from, limiter) }
	if from.Native {
		admit = p.besideControl(admit)
		defer p.options.Control.Wait() // for any that it will release
	}
	for !p.hasEnded() {
		conn, err := from.listener.Accept()
		if errors.Is(err, net.ErrClosed) && p.closed.Load() {
			return
		}
		if ours := netconn.WithInPlace(conn); ours != nil {
			conn = (*rconn.Conn)(ours)
		}
		if err != nil {
			p.offer(acceptResult{err: err})
		} else {
			admit(conn)
		}
	}
}

// admit returns when there is room for the next connection.
func (p *port) admit(conn net.Conn, from subListener, limiter handshakeLimiter) {
	if p.handshake != nil && !from.Encrypted {
		p.protect(conn, from, limiter)
	} else {
		p.deliver(conn, from)
	}
}

func (p *port) deliver(conn net.Conn, from subListener) {
	var why *fallback.Reason
	if down, listed := p.rdmaDown(); listed && from.IsFallback() {
		why = cmp.Or(down, &fallback.Reason{Cause: from.PeerChose})
	}
	p.options.Register(conn, why)
	if !p.offer(acceptResult{conn: conn}) {
		netconn.Reset(conn)
	}
}

// offer waits for Accept, unless the listener closes first.
func (p *port) offer(result acceptResult) (taken bool) {
	select {
	case p.accepted <- result:
		return true
	case <-p.open.Done():
		return false
	}
}

// rdmaDown asks the listed RDMA transport that is highest in the table.
func (p *port) rdmaDown() (why *fallback.Reason, listed bool) {
	for _, sub := range slices.Backward(p.subs) {
		if sub.RDMA {
			return sub.down(), true
		}
	}
	return nil, false
}

// reasons chains those of the sub-listeners that are down, in the table's order.
func (p *port) reasons() (chain *fallback.Reason) {
	for _, sub := range p.subs {
		if why := sub.down(); why != nil && chain == nil {
			chain = why
		} else if why != nil {
			chain = &fallback.Reason{Cause: why.Cause, Err: why.Err, Next: chain}
		}
	}
	return chain
}

// logRDMAChange waits until the address is settled, and the first state has been logged.
func (p *port) logRDMAChange(down *fallback.Reason) {
	select {
	case <-p.started:
		p.logRDMA(down)
	case <-p.open.Done():
	}
}

func (p *port) logRDMA(down *fallback.Reason) {
	if down == nil {
		p.options.Log(slog.LevelInfo, "listening on RDMA", slog.Any("address", p.address))
	} else {
		p.options.Log(slog.LevelInfo, "not listening on RDMA", slog.Any("address", p.address), slog.Any("reason", down))
	}
}

func (p *port) sharing() rsocket.Sharing {
	if p.options.Control == nil {
		return rsocket.Exclusive
	}
	return p.options.Control.Sharing()
}

// hasEnded reports whether Accept will get no more connections.
func (p *port) hasEnded() bool { return p.open.Err() != nil }
