package listener

import (
	"net"
	"os"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/deadline"
	"github.com/rdmaconn/rdmaconn/internal/rdma"
	"github.com/rdmaconn/rdmaconn/internal/stream"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A Listener gives the connections of all its transports from one Accept.
type Listener struct {
	network string
	address *net.TCPAddr
	config  Config
	started chan struct{} // closed once the address is known

	rdma *rdma.Listener   // nil unless RDMA was asked for
	tcp  *net.TCPListener // nil unless TCP was

	fromTCP chan acceptedTCP
	pumping sync.WaitGroup

	acceptMu sync.Mutex // one Accept at a time sleeps on the waiter
	waiter   *deadline.Waiter

	closeOnce sync.Once
	closed    chan struct{}
}

type acceptedTCP struct {
	conn *net.TCPConn
	err  error
}

func newListener(network string, config Config) *Listener {
	return &Listener{
		network: network,
		config:  config,
		started: make(chan struct{}),
		fromTCP: make(chan acceptedTCP),
		waiter:  deadline.NewWaiter(),
		closed:  make(chan struct{}),
	}
}

// pumpTCP holds one connection at most. The rest wait in the kernel's backlog.
func (l *Listener) pumpTCP() {
	for {
		conn, err := l.tcp.AcceptTCP()
		if err == nil {
			fallback.TCP{Why: l.whyTCP(), Logger: l.config.Logger}.Adopt(conn)
		}
		select {
		case l.fromTCP <- acceptedTCP{conn, err}:
		case <-l.closed:
			if err == nil {
				_ = conn.SetLinger(0) // a reset, as the kernel gives to the rest
				_ = conn.Close()
			}
			return
		}
	}
}

// Accept returns an *rconn.Conn or a *net.TCPConn. A failed RDMA handshake is
// never its error: that peer is turned away, and Accept goes on waiting.
func (l *Listener) Accept() (net.Conn, error) {
	l.acceptMu.Lock()
	defer l.acceptMu.Unlock()

	var fromRDMA <-chan *stream.Stream
	if l.rdma != nil {
		fromRDMA = l.rdma.Streams()
	}
	for {
		switch {
		case l.isClosed():
			return nil, l.opError("accept", net.ErrClosed)
		case l.waiter.Expired():
			return nil, l.opError("accept", os.ErrDeadlineExceeded)
		}
		select {
		case s := <-fromRDMA:
			return (*rconn.Conn)(s), nil
		case accepted := <-l.fromTCP:
			if accepted.err != nil {
				return nil, accepted.err
			}
			return accepted.conn, nil
		case <-l.waiter.Woken():
		case <-l.closed:
		}
	}
}

// Addr returns a *net.TCPAddr.
func (l *Listener) Addr() net.Addr { return l.address }

// Reason returns why the listener takes no RDMA at present, although it was asked
// to. Otherwise it returns nil.
func (l *Listener) Reason() *fallback.Reason {
	if l.rdma == nil {
		return nil
	}
	return l.rdma.Down()
}

// whyTCP is why a connection that comes over TCP now is not on RDMA.
func (l *Listener) whyTCP() *fallback.Reason {
	if reason := l.Reason(); reason != nil || l.rdma == nil {
		return reason
	}
	return &fallback.Reason{Cause: fallback.PeerChoseTCP}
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
		err = nil
		if l.tcp != nil {
			err = l.tcp.Close()
		}
		if l.rdma != nil {
			l.rdma.Close()
		}
		l.pumping.Wait()
	})
	if err != nil {
		return l.opError("close", err)
	}
	return nil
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
