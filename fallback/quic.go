package fallback

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/quicstream"
)

// A QUICConn is a connection over QUIC, from package rconn or listener. It
// behaves as a *net.TCPConn does, down to the types of its addresses and errors,
// and is safe for concurrent use.
//
// It must be closed: unlike a socket, it is never closed by the garbage collector.
type QUICConn quicstream.Stream

var _ net.Conn = (*QUICConn)(nil)

func (c *QUICConn) stream() *quicstream.Stream { return (*quicstream.Stream)(c) }

// Read returns what has arrived. It gives io.EOF only after the peer has closed
// its side in good order; a broken connection gives another error.
func (c *QUICConn) Read(p []byte) (int, error) {
	n, err := c.stream().Read(p)
	if err == io.EOF { //nolint:errorlint // the stream never wraps it
		return n, err
	}
	return n, c.opError("read", err)
}

// Write returns when all of p has been buffered. On an error, the count is
// exactly what the connection has taken.
func (c *QUICConn) Write(p []byte) (int, error) {
	n, err := c.stream().Write(p)
	return n, c.opError("write", err)
}

// Close closes the connection. What was written is still delivered: Close waits
// up to 250 ms for that, and then leaves it to the background. If the peer has
// sent bytes that were not read, it gets ECONNRESET.
func (c *QUICConn) Close() error { return c.opError("close", c.stream().Close()) }

// CloseWrite sends EOF after all that has been written. Reading goes on.
func (c *QUICConn) CloseWrite() error { return c.opError("close", c.stream().CloseWrite()) }

// CloseRead makes Read give io.EOF, and drops whatever the peer sends.
func (c *QUICConn) CloseRead() error { return c.opError("close", c.stream().CloseRead()) }

// Drain waits until the peer's process has all that was written. It works after
// Close too. Call it before the process exits: no kernel goes on sending for a
// process that is gone.
func (c *QUICConn) Drain(ctx context.Context) error { return c.opError("drain", c.stream().Drain(ctx)) }

// LocalAddr returns a *net.TCPAddr that holds the UDP socket's address.
func (c *QUICConn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.stream().LocalAddr()) }

// RemoteAddr returns a *net.TCPAddr, which stays the same if the peer moves.
func (c *QUICConn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.stream().RemoteAddr()) }

// SetDeadline sets both deadlines.
func (c *QUICConn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}

// SetReadDeadline sets the deadline of present and future Reads.
func (c *QUICConn) SetReadDeadline(t time.Time) error {
	return c.opError("set", c.stream().SetReadDeadline(t))
}

// SetWriteDeadline sets the deadline of present and future Writes.
func (c *QUICConn) SetWriteDeadline(t time.Time) error {
	return c.opError("set", c.stream().SetWriteDeadline(t))
}

func (c *QUICConn) opError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}
