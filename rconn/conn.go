package rconn

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/stream"
)

// A Conn is a connection over RDMA. It behaves as a *net.TCPConn does, down to
// the types of its addresses and errors, and is safe for concurrent use.
//
// It must be closed: unlike a socket, it is never closed by the garbage collector.
type Conn stream.Stream

var _ net.Conn = (*Conn)(nil)

func (c *Conn) stream() *stream.Stream { return (*stream.Stream)(c) }

// Read returns what has arrived. It gives io.EOF only after the peer has closed
// its side in good order; a broken connection gives another error.
func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.stream().Read(p)
	return n, c.readError(err)
}

func (c *Conn) readError(err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return c.opError("read", err)
}

// Write returns when all of p has been sent or buffered. On an error, the count
// is exactly what the connection has taken.
func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.stream().Write(p)
	return n, c.opError("write", err)
}

// Close closes the connection. What was written is still delivered: Close waits
// up to 250 ms for that, and then leaves it to the background. If the peer has
// sent bytes that were not read, it gets ECONNRESET.
func (c *Conn) Close() error { return c.opError("close", c.stream().Close()) }

// CloseWrite sends EOF after all that has been written. Reading goes on.
func (c *Conn) CloseWrite() error { return c.opError("close", c.stream().CloseWrite()) }

// CloseRead makes Read give io.EOF, and drops whatever the peer sends.
func (c *Conn) CloseRead() error { return c.opError("close", c.stream().CloseRead()) }

// Drain waits until the peer has taken all that was written, or has closed in
// good order. It works after Close too. Call it before the process exits: no
// kernel goes on sending for a process that is gone.
func (c *Conn) Drain(ctx context.Context) error { return c.opError("drain", c.stream().Drain(ctx)) }

// LocalAddr returns a *net.TCPAddr.
func (c *Conn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.stream().LocalAddr()) }

// RemoteAddr returns a *net.TCPAddr.
func (c *Conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.stream().RemoteAddr()) }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}

// SetReadDeadline sets the deadline of present and future Reads.
func (c *Conn) SetReadDeadline(t time.Time) error {
	return c.opError("set", c.stream().SetReadDeadline(t))
}

// SetWriteDeadline sets the deadline of present and future Writes.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	return c.opError("set", c.stream().SetWriteDeadline(t))
}

func (c *Conn) opError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}
