package listener

import (
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A Listener gives the connections of all its transports from one Accept.
type Listener struct {
	port    *port
	cleanup runtime.Cleanup

	acceptMu sync.Mutex // one Accept at a time sleeps on the waiter
	waiter   *socket.Waiter
}

func newListener(p *port) *Listener {
	l := &Listener{port: p, waiter: socket.NewWaiter()}
	l.cleanup = netconn.CloseWhenDropped(l, p.close)
	return l
}

// Accept returns an *rconn.Conn, a *fallback.QUICConn or, unless TLS is set, a
// *net.TCPConn. A failed handshake is never its error: that peer is rejected, and
// Accept goes on waiting.
func (l *Listener) Accept() (net.Conn, error) {
	l.acceptMu.Lock()
	defer l.acceptMu.Unlock()
	for {
		switch {
		case l.port.hasEnded():
			return nil, l.opError("accept", net.ErrClosed)
		case l.waiter.Expired():
			return nil, l.opError("accept", os.ErrDeadlineExceeded)
		}
		select {
		case next := <-l.port.accepted:
			if next.err == nil || !l.port.closed.Load() {
				return next.conn, next.err
			}
		case <-l.waiter.Woken():
		case <-l.port.open.Done():
		}
	}
}

// Addr returns a *net.TCPAddr.
func (l *Listener) Addr() net.Addr { return l.port.address }

// Reason returns why the listener does not take a transport at present, although it was
// asked to, or else nil. If there are several, RDMA's comes first, and Next has the rest.
func (l *Listener) Reason() *fallback.Reason { return l.port.reasons() }

// SetDeadline sets the deadline of present and future Accepts.
func (l *Listener) SetDeadline(t time.Time) error {
	if l.port.closed.Load() {
		return l.opError("set", net.ErrClosed)
	}
	l.waiter.Set(t)
	return nil
}

// File returns a copy of the TCP socket, for another process to give to net.FileListener and
// From. That process takes the other transports over when this listener closes. Unlike with
// package net, the socket stays in non-blocking mode if the file's Fd is called, as by os/exec.
func (l *Listener) File() (*os.File, error) {
	if l.port.socket == nil {
		return nil, l.opError("file", errNoSocket)
	}
	file, err := duplicate(l.port.socket)
	if err != nil {
		return nil, l.opError("file", err)
	}
	l.port.options.Control.Share(rsocket.SharedSocket)
	return file, nil
}

// SyscallConn gives the TCP socket, for its options. As with a *net.TCPListener, only Control works.
func (l *Listener) SyscallConn() (syscall.RawConn, error) {
	if l.port.socket == nil {
		return nil, l.opError("raw-control", errNoSocket)
	}
	return l.port.socket.SyscallConn()
}

// Close frees the port. Connections that were accepted go on, and those that
// were still waiting for Accept are reset.
//
// It differs if another process may be serving the port: after From or File, or with
// SO_REUSEPORT. Accept then first gives the connections that this process has already taken
// in, and only then fails. Those that are left after 6 s are reset.
func (l *Listener) Close() error {
	l.cleanup.Stop()
	defer l.waiter.Set(time.Time{})
	if err := l.port.close(); err != nil {
		return l.opError("close", err)
	}
	return nil
}

func (l *Listener) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: l.port.options.Network, Addr: l.port.address, Err: err}
}
