// Package netconn is what the library's connections have in common: package net's
// addresses and errors, TLS if it is asked for, and a Close by the garbage collector.
package netconn

import (
	"context"
	"io"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/secure"
)

// A Stream is what a Conn reads and writes: a transport's carrier, or TLS on that.
type Stream interface {
	io.ReadWriteCloser
	CloseRead() error
	CloseWrite() error
	Reset()
	Drain(context.Context) error
	Readable() bool
	LocalAddr() netip.AddrPort
	RemoteAddr() netip.AddrPort
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// A Conn is a Stream as a net.Conn. The stream's goroutines and timers never point
// back to it, so it becomes unreachable when the program drops it.
type Conn struct {
	self
	network string
	entry   *entry

	carrier secure.Carrier
	stream  Stream // the carrier, or TLS on it
	cleanup runtime.Cleanup

	toldReader, toldRawReader, toldDrainer, toldAnybody atomic.Bool // of the stream's failure

	closed atomic.Bool
	linger atomic.Int32 // one more than SetLinger's seconds

	localOnce sync.Once
	local     *net.TCPAddr
}

// New takes a transport's stream over. The network is the name that it was dialled or
// accepted by.
func New(network, transport string, carrier secure.Carrier) *Conn {
	c := &Conn{network: network, entry: &entry{transport: transport, carrier: carrier}, carrier: carrier}
	c.conn = c
	c.use(carrier)
	return c
}

func (c *Conn) use(s Stream) {
	e := c.entry
	c.stream, c.cleanup = s, CloseWhenDropped(c, func() error {
		e.remove()
		return s.Close()
	})
	if c.cleanup == (runtime.Cleanup{}) { // on a fake clock it stays open, but must leave the list
		c.cleanup = runtime.AddCleanup(c, (*entry).remove, e)
	}
}

// CloseWhenDropped has the garbage collector close what a handle stands for. The
// function must not point to the handle.
func CloseWhenDropped[Handle any](handle *Handle, closer func() error) runtime.Cleanup {
	if InBubble() { // a cleanup runs outside it
		return runtime.Cleanup{}
	}
	return runtime.AddCleanup(handle, func(closer func() error) {
		go func() { _ = closer() }() // it can wait for the peer, and other cleanups should not
	}, closer)
}

// InBubble says whether the caller is in a testing/synctest bubble, whose clock has no monotonic
// reading. A goroutine outside crashes the process if it uses a channel that was made there.
func InBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal ignores that reading
}

// Carrier returns the transport's stream. The caller keeps c alive while it uses that.
func (c *Conn) Carrier() secure.Carrier { return c.carrier }

// TLS returns what Protect has added, or nil.
func (c *Conn) TLS() *secure.Stream {
	protected, _ := c.stream.(*secure.Stream)
	return protected
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.stream.Read(p)
	return n, c.ReadError(err)
}

func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.stream.Write(p)
	return n, c.WriteError(err)
}

// Close closes the stream.
func (c *Conn) Close() error {
	c.cleanup.Stop()
	c.entry.remove()
	return c.closeError(c.closeStream())
}

// CloseRead is as in *net.TCPConn.
func (c *Conn) CloseRead() error { return c.shutdownError(c.stream.CloseRead()) }

// CloseWrite is as in *net.TCPConn.
func (c *Conn) CloseWrite() error { return c.shutdownError(c.stream.CloseWrite()) }

// Drain waits until the process could exit, and lose nothing that was written.
func (c *Conn) Drain(ctx context.Context) error {
	return c.opError("drain", c.report("write", c.stream.Drain(ctx), &c.toldDrainer))
}

// RemoteAddr returns a *net.TCPAddr.
func (c *Conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.stream.RemoteAddr()) }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}

// SetReadDeadline sets the deadline of present and future Reads.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setError(c.stream.SetReadDeadline(t)) }

// SetWriteDeadline sets the deadline of present and future Writes.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setError(c.stream.SetWriteDeadline(t)) }
