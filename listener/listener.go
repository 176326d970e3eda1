package listener

import (
	"cmp"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/deadline"
	"github.com/rdmaconn/rdmaconn/internal/rdma"
)

// A Listener gives the connections of all its transports from one Accept.
type Listener struct {
	network string
	address *net.TCPAddr
	config  Config
	started chan struct{} // closed once the address is known

	doors    []door
	rdma     *rdma.Listener   // nil unless RDMA was asked for
	iwarp    *rdma.Listener   // likewise
	iwarpOff *fallback.Reason // nil unless iWARP could not start, and left the choice of port to RDMA
	shmOff   *fallback.Reason // nil unless shm was asked for in vain

	arrivals chan arrival
	pumping  sync.WaitGroup

	acceptMu sync.Mutex // one Accept at a time sleeps on the waiter
	waiter   *deadline.Waiter

	closeOnce sync.Once
	closed    chan struct{}
}

func newListener(network string, config Config) *Listener {
	return &Listener{
		network:  network,
		config:   config,
		started:  make(chan struct{}),
		arrivals: make(chan arrival),
		waiter:   deadline.NewWaiter(),
		closed:   make(chan struct{}),
	}
}

// pump holds one connection at most. The rest wait in their transport's backlog.
func (l *Listener) pump(from door) {
	for !l.isClosed() {
		next := from.next()
		if next.err == nil {
			fallback.Record(next.conn, l.whyNotRDMA(from), l.config.Logger)
		}
		select {
		case l.arrivals <- next:
		case <-l.closed:
			if next.err == nil {
				next.reset()
			}
		}
	}
}

// Accept returns an *rconn.Conn, a *fallback.QUICConn or a *net.TCPConn. A failed
// handshake is never its error: that peer is turned away, and Accept goes on waiting.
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
		case <-l.closed:
		}
	}
}

// Addr returns a *net.TCPAddr.
func (l *Listener) Addr() net.Addr { return l.address }

// Reason returns why the listener takes no RDMA at present, although it was asked
// to; or else why it takes no iWARP, or no shm. Otherwise it returns nil.
func (l *Listener) Reason() *fallback.Reason {
	return cmp.Or(whyDown(l.rdma), whyDown(l.iwarp), l.iwarpOff, l.shmOff)
}

func whyDown(devices *rdma.Listener) *fallback.Reason {
	if devices == nil {
		return nil
	}
	return devices.Down()
}

// whyNotRDMA is the reason for a connection that comes through a door now.
func (l *Listener) whyNotRDMA(through door) *fallback.Reason {
	devices := cmp.Or(l.rdma, l.iwarp)
	if through.chosen == "" || devices == nil {
		return nil
	}
	return cmp.Or(devices.Down(), &fallback.Reason{Cause: through.chosen})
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
		close(l.closed)
		l.waiter.Set(time.Time{})
		err = l.closeDoors()
		l.pumping.Wait()
	})
	if err != nil {
		return l.opError("close", err)
	}
	return nil
}

func (l *Listener) closeDoors() (err error) {
	for _, door := range l.doors {
		err = errors.Join(err, door.close())
	}
	l.doors = nil
	return err
}

func (l *Listener) isClosed() bool {
	select {
	case <-l.closed:
		return true
	default:
		return false
	}
}

func (l *Listener) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: l.network, Addr: l.address, Err: err}
}
