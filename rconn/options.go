package rconn

import (
	"net"
	"syscall"
	"time"
)

// SetLinger says what Close does with bytes that have not reached the peer. If seconds is
// negative, as at first, it waits as its own comment says. With 0 it resets the connection, and
// returns at once. Otherwise it waits so long at most, and then gives ETIMEDOUT.
func (c *Conn) SetLinger(seconds int) error { return c.conn().SetLinger(seconds) }

// SetNoDelay has no effect. False only permits a delay, and no write waits for a timer.
func (c *Conn) SetNoDelay(noDelay bool) error { return c.conn().SetNoDelay(noDelay) }

// SetKeepAlive is SetKeepAliveConfig for Enable alone.
func (c *Conn) SetKeepAlive(on bool) error { return c.conn().SetKeepAlive(on) }

// SetKeepAlivePeriod is SetKeepAliveConfig for Idle alone.
func (c *Conn) SetKeepAlivePeriod(idle time.Duration) error { return c.conn().SetKeepAlivePeriod(idle) }

// SetKeepAliveConfig says how soon this connection, when idle, gives ETIMEDOUT for a host that has
// vanished. The others on its trunk go on. It cannot outlast the trunk, which has the settings of Config.
func (c *Conn) SetKeepAliveConfig(config net.KeepAliveConfig) error {
	return c.conn().SetKeepAliveConfig(config)
}

// SetReadBuffer fixes how much the peer can write before this end reads, within 128 KiB to 4 MiB. Room
// that the peer has already is not taken back. Toward a C peer it has no effect; see Config.ReceiveBuffer.
func (c *Conn) SetReadBuffer(bytes int) error { return c.conn().SetReadBuffer(bytes) }

// SetWriteBuffer has no effect: Write takes what the peer has room for, as a rule 512 KiB.
func (c *Conn) SetWriteBuffer(bytes int) error { return c.conn().SetWriteBuffer(bytes) }

// SyscallConn is for pools, which peek at an idle connection to see whether it is still open. The
// descriptors are stand-ins, and good only during a callback. That of Read shows the next bytes or the EOF as
// a socket would, and what is taken from it counts as read. That of Control takes options without
// effect, and refuses reads and writes. Write gives errors.ErrUnsupported.
func (c *Conn) SyscallConn() (syscall.RawConn, error) { return c.conn().SyscallConn() }
