package listener

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/deadline"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A Listener gives the connections of all its transports from one Accept.
type Listener struct {
	network string
	config  Config
	anyPort bool

	// These do not change once started is closed.
	address *net.TCPAddr
	doors   []door
	started chan struct{}

	handshake secure.Handshake // nil without TLS
	arrivals  chan arrival
	pumping   sync.WaitGroup

	acceptMu sync.Mutex // one Accept at a time sleeps on the waiter
	waiter   *deadline.Waiter

	closeOnce sync.Once
	open      context.Context // ends with Close
	stop      context.CancelFunc
}

type arrival struct {
	conn net.Conn
	err  error
}

func newListener(network string, config Config) *Listener {
	l := &Listener{
		network:  network,
		config:   config,
		started:  make(chan struct{}),
		arrivals: make(chan arrival),
		waiter:   deadline.NewWaiter(),
	}
	l.open, l.stop = context.WithCancel(context.Background())
	if config.TLS != nil {
		l.handshake = secure.Server(config.TLS)
	}
	return l
}

// pump holds one connection at most. The rest wait in their transport's backlog.
func (l *Listener) pump(from door) {
	gate := newTLSGate()
	for !l.isClosed() {
		switch conn, err := from.next(); {
		case err != nil:
			l.offer(arrival{err: err})
		case l.handshake != nil && from.transport != rconn.QUIC: // which has TLS inside
			l.admit(conn, from, gate)
		default:
			l.deliver(conn, from)
		}
	}
}

func (l *Listener) deliver(conn net.Conn, from door) {
	fallback.Record(conn, l.whyNotRDMA(from), l.config.Logger)
	if !l.offer(arrival{conn: conn}) {
		netconn.Reset(conn)
	}
}

func (l *Listener) offer(next arrival) (taken bool) {
	select {
	case l.arrivals <- next:
		return true
	case <-l.open.Done():
		return false
	}
}

// Accept returns an *rconn.Conn, a *fallback.QUICConn or, unless TLS is set, a
// *net.TCPConn. A failed handshake is never its error: that peer is turned away, and
// Accept goes on waiting.
func (l *Listener) Accept() (net.Conn, error) {
	l.acceptMu.Lock()
	defer l.acceptMu.Unlock()
	for {
		switch {
		case l.isClosed():
			return nil, l.opError("accept", net.ErrClosed)
		case l.waiter.Expired():
			return nil, l.opError("accept", os.ErrDeadlineExceeded)
		}
		select {
		case next := <-l.arrivals:
			if next.err == nil || !l.isClosed() {
				return next.conn, next.err
			}
		case <-l.waiter.Woken():
		case <-l.open.Done():
		}
	}
}

// Addr returns a *net.TCPAddr.
func (l *Listener) Addr() net.Addr { return l.address }

// Reason returns why the listener does not take a transport at present, although it was
// asked to, or else nil. If there are several, RDMA's comes first, and Next has the rest.
func (l *Listener) Reason() (chain *fallback.Reason) {
	for _, transport := range []rconn.Transport{rconn.QUIC, rconn.SHM, rconn.IWARP, rconn.RDMA} {
		door, _ := l.door(transport)
		if why := door.whyDown(); why != nil && chain == nil {
			chain = why
		} else if why != nil {
			chain = &fallback.Reason{Cause: why.Cause, Err: why.Err, Next: chain}
		}
	}
	return chain
}

func (l *Listener) door(transport rconn.Transport) (_ door, wanted bool) {
	if i := slices.IndexFunc(l.doors, func(d door) bool { return d.transport == transport }); i >= 0 {
		return l.doors[i], true
	}
	return door{}, false
}

func (l *Listener) devicesDoor() (_ door, wanted bool) {
	if door, wanted := l.door(rconn.RDMA); wanted {
		return door, true
	}
	return l.door(rconn.IWARP)
}

// whyNotRDMA is the reason for a connection that comes through a door now.
func (l *Listener) whyNotRDMA(through door) *fallback.Reason {
	devices, wanted := l.devicesDoor()
	if through.chosen == "" || !wanted {
		return nil
	}
	return cmp.Or(devices.whyDown(), &fallback.Reason{Cause: through.chosen})
}

// SetDeadline sets the deadline of present and future Accepts.
func (l *Listener) SetDeadline(t time.Time) error {
	if l.isClosed() {
		return l.opError("set", net.ErrClosed)
	}
	l.waiter.Set(t)
	return nil
}

// Close frees the port. Connections that were accepted go on, and those that
// were still waiting for Accept are reset.
func (l *Listener) Close() error {
	err := net.ErrClosed
	l.closeOnce.Do(func() {
		l.stop()
		l.waiter.Set(time.Time{})
		err = l.closeDoors()
		l.pumping.Wait()
	})
	if err != nil {
		return l.opError("close", err)
	}
	return nil
}

// closeDoors shuts TCP first, so that no dial finds only that open.
func (l *Listener) closeDoors() (err error) {
	if tcp, wanted := l.door(rconn.TCP); wanted {
		err = tcp.close()
	}
	for _, door := range l.doors {
		if door.transport != rconn.TCP && !door.isShut() {
			err = errors.Join(err, door.close())
		}
	}
	return err
}

func (l *Listener) isClosed() bool { return l.open.Err() != nil }

func (l *Listener) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: l.network, Addr: l.address, Err: err}
}
