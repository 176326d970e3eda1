package fallback

import (
	"context"
	"net"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
)

// A QUICConn is a connection over QUIC, from package rconn or listener. It
// behaves as a *net.TCPConn does, down to the types of its addresses and errors,
// and is safe for concurrent use.
type QUICConn netconn.Conn

var _ net.Conn = (*QUICConn)(nil)

func (c *QUICConn) conn() *netconn.Conn { return (*netconn.Conn)(c) }

// Read returns what has arrived. It gives io.EOF only after the peer has closed
// its side in good order; a broken connection gives another error.
func (c *QUICConn) Read(p []byte) (int, error) { return c.conn().Read(p) }

// Write returns when all of p has been buffered. On an error, the count is
// exactly what the connection has taken.
func (c *QUICConn) Write(p []byte) (int, error) { return c.conn().Write(p) }

// Close closes the connection, and returns once what was written would outlive this
// process. That takes a round trip at most, unless the peer is cut off or stopped.
// Close then waits while the peer makes progress, and through a pause of 5 s. If it
// gives ETIMEDOUT after that, delivery goes on for as long as the process stays.
// If the peer has sent bytes that were not read, it gets ECONNRESET.
func (c *QUICConn) Close() error { return c.conn().Close() }

// CloseWrite sends EOF after all that has been written. Reading goes on.
func (c *QUICConn) CloseWrite() error { return c.conn().CloseWrite() }

// CloseRead makes Read give io.EOF, and drops whatever the peer sends.
func (c *QUICConn) CloseRead() error { return c.conn().CloseRead() }

// Drain waits until the peer's process has all that was written. It works after
// Close too. Call it before the process exits, unless Close has returned nil: no
// kernel goes on sending for a process that is gone.
func (c *QUICConn) Drain(ctx context.Context) error { return c.conn().Drain(ctx) }

// LocalAddr returns a *net.TCPAddr. A dialler's port is one that the listener has given
// it, unless it asked for its own.
func (c *QUICConn) LocalAddr() net.Addr { return c.conn().LocalAddr() }

// RemoteAddr returns a *net.TCPAddr, which stays the same if the peer moves.
func (c *QUICConn) RemoteAddr() net.Addr { return c.conn().RemoteAddr() }

// SetDeadline sets both deadlines.
func (c *QUICConn) SetDeadline(t time.Time) error { return c.conn().SetDeadline(t) }

// SetReadDeadline sets the deadline of present and future Reads.
func (c *QUICConn) SetReadDeadline(t time.Time) error { return c.conn().SetReadDeadline(t) }

// SetWriteDeadline sets the deadline of present and future Writes.
func (c *QUICConn) SetWriteDeadline(t time.Time) error { return c.conn().SetWriteDeadline(t) }

// SetLinger is as in rconn.Conn.
func (c *QUICConn) SetLinger(seconds int) error { return c.conn().SetLinger(seconds) }

// SetNoDelay has no effect, as in rconn.Conn.
func (c *QUICConn) SetNoDelay(noDelay bool) error { return c.conn().SetNoDelay(noDelay) }

// SetKeepAlive is as in rconn.Conn.
func (c *QUICConn) SetKeepAlive(on bool) error { return c.conn().SetKeepAlive(on) }

// SetKeepAlivePeriod is as in rconn.Conn.
func (c *QUICConn) SetKeepAlivePeriod(idle time.Duration) error {
	return c.conn().SetKeepAlivePeriod(idle)
}

// SetKeepAliveConfig is as in rconn.Conn, but a peer that is stopped does not answer.
func (c *QUICConn) SetKeepAliveConfig(config net.KeepAliveConfig) error {
	return c.conn().SetKeepAliveConfig(config)
}

// SetReadBuffer is as in rconn.Conn.
func (c *QUICConn) SetReadBuffer(bytes int) error { return c.conn().SetReadBuffer(bytes) }

// SetWriteBuffer has no effect, as in rconn.Conn.
func (c *QUICConn) SetWriteBuffer(bytes int) error { return c.conn().SetWriteBuffer(bytes) }

// SyscallConn is for pools that peek, as in rconn.Conn.
func (c *QUICConn) SyscallConn() (syscall.RawConn, error) { return c.conn().SyscallConn() }
