package netconn

import (
	"context"
	"net"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/secure"
)

// protectedTCP is no *tls.Conn, so that programs treat it as they do the other
// transports' connections.
type protectedTCP struct {
	connection
	socket secure.Socket
}

// connection is the part of Conn that users see, but for the options that are the socket's.
type connection interface {
	net.Conn
	syscall.Conn
	CloseRead() error
	CloseWrite() error
	SetLinger(seconds int) error
	Drain(context.Context) error
	core() *Conn
}

// NetConn returns the socket. To read or write it breaks the connection.
func (c *protectedTCP) NetConn() net.Conn { return c.socket }

func (c *protectedTCP) SetNoDelay(on bool) error {
	return c.set(func(o Options) error { return o.SetNoDelay(on) })
}

func (c *protectedTCP) SetKeepAlive(on bool) error {
	return c.set(func(o Options) error { return o.SetKeepAlive(on) })
}

func (c *protectedTCP) SetKeepAlivePeriod(idle time.Duration) error {
	return c.set(func(o Options) error { return o.SetKeepAlivePeriod(idle) })
}

func (c *protectedTCP) SetKeepAliveConfig(config net.KeepAliveConfig) error {
	return c.set(func(o Options) error { return o.SetKeepAliveConfig(config) })
}

func (c *protectedTCP) SetReadBuffer(bytes int) error {
	return c.set(func(o Options) error { return o.SetReadBuffer(bytes) })
}

func (c *protectedTCP) SetWriteBuffer(bytes int) error {
	return c.set(func(o Options) error { return o.SetWriteBuffer(bytes) })
}

// set asks the connection first, since the socket outlasts its Close.
func (c *protectedTCP) set(do func(Options) error) error {
	if err := c.core().checkSet(); err != nil {
		return err
	}
	return do(c.socket.(Options))
}
