package rconn

import (
	"context"
	"net"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
)

// A Conn is a connection over RDMA or shared memory. It behaves as a *net.TCPConn does,
// down to the types of its addresses and errors, and is safe for concurrent use.
type Conn netconn.Conn

var _ net.Conn = (*Conn)(nil)

func (c *Conn) conn() *netconn.Conn { return (*netconn.Conn)(c) }

// stream is beneath TLS, if there is any.
func (c *Conn) stream() netconn.InPlace { return c.conn().Carrier().(netconn.InPlace) }

// Read returns what has arrived. It gives io.EOF only after the peer has closed
// its side in good order; a broken connection gives another error.
func (c *Conn) Read(p []byte) (int, error) { return c.conn().Read(p) }

// Write returns when all of p has been sent or buffered. On an error, the count
// is exactly what the connection has taken.
func (c *Conn) Write(p []byte) (int, error) { return c.conn().Write(p) }

// Close closes the connection, and returns once what was written would outlive this
// process. That takes a round trip at most, unless the peer is cut off or a slow C program.
// Close then waits while the peer makes progress, and through a pause of 5 s. If it
// gives ETIMEDOUT after that, delivery goes on for as long as the process stays.
// If the peer has sent bytes that were not read, it gets ECONNRESET.
func (c *Conn) Close() error { return c.conn().Close() }

// CloseWrite sends EOF after all that has been written. Reading goes on.
func (c *Conn) CloseWrite() error { return c.conn().CloseWrite() }

// CloseRead makes Read give io.EOF, and drops whatever the peer sends.
func (c *Conn) CloseRead() error { return c.conn().CloseRead() }

// Drain waits until the peer has taken all that was written, or has closed in
// good order. It works after Close too. Call it before the process exits, unless
// Close has returned nil: no kernel goes on sending for a process that is gone.
func (c *Conn) Drain(ctx context.Context) error { return c.conn().Drain(ctx) }

// LocalAddr returns a *net.TCPAddr.
func (c *Conn) LocalAddr() net.Addr { return c.conn().LocalAddr() }

// RemoteAddr returns a *net.TCPAddr.
func (c *Conn) RemoteAddr() net.Addr { return c.conn().RemoteAddr() }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error { return c.conn().SetDeadline(t) }

// SetReadDeadline sets the deadline of present and future Reads.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.conn().SetReadDeadline(t) }

// SetWriteDeadline sets the deadline of present and future Writes.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.conn().SetWriteDeadline(t) }
