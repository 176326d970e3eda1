package tcp

import (
	"cmp"
	"io"
	"net"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/secure"
)

// A Conn stands in for a *net.TCPConn.
type Conn struct {
	netconn.EmulatedTCP
	network string
	socket  *socket
	local   *net.TCPAddr
	cleanup runtime.Cleanup

	closed                      bool
	read, written               uint64
	writing                     bool // one Write at a time, so that their bytes do not mix
	readDeadline, writeDeadline time.Time
}

var _ interface {
	secure.Socket
	secure.Queues
} = (*Conn)(nil)

func newConn(network string, s *socket) *Conn {
	c := &Conn{network: network, socket: s, local: net.TCPAddrFromAddrPort(s.local)}
	c.cleanup = runtime.AddCleanup(c, s.host.network.drop, s)
	return c
}

// usable says why a call cannot go on, if it cannot.
func (c *Conn) usable(call string, deadline time.Time) error {
	switch {
	case c.closed:
		return net.ErrClosed
	case expired(deadline):
		return os.ErrDeadlineExceeded
	case c.socket.host.dead:
		return os.NewSyscallError(call, syscall.ENETDOWN)
	}
	return nil
}

// Read implements net.Conn.
func (c *Conn) Read(p []byte) (int, error) {
	defer c.socket.host.lock()()
	n, err := c.peek(p)
	if n > 0 {
		c.read += uint64(n)
		c.socket.consume(n)
	}
	return n, err
}

// Peek implements transport.TCPStack.
func (h *Host) Peek(conn net.Conn, p []byte) (int, error) {
	defer h.lock()()
	return conn.(*Conn).peek(p)
}

// SetUserTimeout implements transport.TCPStack.
func (*Host) SetUserTimeout(conn net.Conn, limit time.Duration) error {
	return conn.(*Conn).change("set", func(s *socket) {
		s.userTimeout = limit
		s.watch()
	})
}

func (c *Conn) peek(p []byte) (int, error) {
	if len(p) == 0 && !c.closed {
		return 0, nil
	}
	for s := c.socket; ; await(&s.changed, c.readDeadline) {
		s.host.awaitProcess()
		switch err := c.usable("read", c.readDeadline); {
		case err != nil:
			return 0, c.opError("read", err)
		case s.received.Len() > 0:
			return copy(p, s.received.Bytes()), nil
		case s.failure != nil && !s.finReceived:
			return 0, c.opError("read", os.NewSyscallError("read", s.takeFailure()))
		case s.finReceived, s.readShut, s.ended:
			return 0, io.EOF
		}
	}
}

// Write implements net.Conn.
func (c *Conn) Write(p []byte) (n int, _ error) {
	s := c.socket
	defer s.host.lock()()
	for c.writing {
		s.changed.Wait()
	}
	c.writing = true
	defer func() {
		c.writing = false
		c.written += uint64(n)
		s.changed.Broadcast()
	}()
	for {
		s.host.awaitProcess()
		switch err := c.usable("write", c.writeDeadline); {
		case err != nil:
			return n, c.opError("write", err)
		case s.ended, s.writeShut:
			return n, c.opError("write", os.NewSyscallError("write", cmp.Or[error](s.takeFailure(), syscall.EPIPE)))
		case n < len(p) && s.outstanding() == sendBuffer:
			await(&s.changed, c.writeDeadline)
		default:
			if n += s.write(p[n:]); n == len(p) {
				return n, nil
			}
		}
	}
}

// Close implements net.Conn.
func (c *Conn) Close() error {
	return c.change("close", func(s *socket) {
		c.closed = true
		c.cleanup.Stop()
		s.close()
	})
}

// CloseRead is as in *net.TCPConn.
func (c *Conn) CloseRead() error { return c.change("close", func(s *socket) { s.readShut = true }) }

// CloseWrite is as in *net.TCPConn.
func (c *Conn) CloseWrite() error { return c.change("close", (*socket).shutWrite) }

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	return c.change("set", func(*socket) { c.readDeadline, c.writeDeadline = t, t })
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error {
	return c.change("set", func(*socket) { c.readDeadline = t })
}

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	return c.change("set", func(*socket) { c.writeDeadline = t })
}

// change acts on a connection that is open, and has blocked calls look again.
func (c *Conn) change(op string, do func(*socket)) error {
	defer c.socket.host.lock()()
	if c.closed {
		return c.opError(op, net.ErrClosed)
	}
	do(c.socket)
	c.socket.changed.Broadcast()
	return nil
}

// LocalAddr implements net.Conn.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr implements net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.socket.remote) }

func (c *Conn) opError(op string, cause error) error {
	if op == "set" { // package net names only this end
		return &net.OpError{Op: op, Net: c.network, Addr: c.LocalAddr(), Err: cause}
	}
	return &net.OpError{Op: op, Net: c.network, Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: cause}
}

// Readable implements secure.Queues.
func (c *Conn) Readable() bool {
	defer c.socket.host.lock()()
	s := c.socket
	return c.closed || s.received.Len() > 0 || s.finReceived || s.readShut || s.ended
}

// Unacknowledged implements secure.Queues.
func (c *Conn) Unacknowledged() (count int, dead bool) {
	defer c.socket.host.lock()()
	if c.closed || c.socket.host.dead {
		return secure.Uncounted, true
	}
	return c.socket.outstanding(), c.socket.ended
}

// Closed reports whether the program has closed the connection.
func (c *Conn) Closed() bool {
	defer c.socket.host.lock()()
	return c.closed
}

// Traffic stands in for TCP_INFO. It does not time stalls.
func (c *Conn) Traffic() (traffic netconn.Traffic) {
	s := c.socket
	defer s.host.lock()()
	traffic.ReadEnded, traffic.WriteEnded, traffic.Unread = s.ended || s.finReceived, s.ended || s.writeShut, s.received.Len()
	traffic.BytesSent, traffic.BytesReceived = c.written, c.read+uint64(traffic.Unread)
	return traffic
}
