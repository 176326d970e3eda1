package tcp

import (
	"net"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

var _ netconn.Options = (*Conn)(nil)

// SetLinger with 0 has Close reset the connection. Close never waits.
func (c *Conn) SetLinger(seconds int) error {
	return c.change("set", func(s *socket) { s.noLinger = seconds == 0 })
}

// SetNoDelay has no effect.
func (c *Conn) SetNoDelay(bool) error { return c.change("set", func(*socket) {}) }

// SetReadBuffer has no effect.
func (c *Conn) SetReadBuffer(int) error { return c.change("set", func(*socket) {}) }

// SetWriteBuffer has no effect.
func (c *Conn) SetWriteBuffer(int) error { return c.change("set", func(*socket) {}) }

// SetKeepAlive is as in *net.TCPConn.
func (c *Conn) SetKeepAlive(on bool) error {
	return c.SetKeepAliveConfig(net.KeepAliveConfig{Enable: on, Idle: -1, Interval: -1, Count: -1})
}

// SetKeepAlivePeriod is as in *net.TCPConn.
func (c *Conn) SetKeepAlivePeriod(idle time.Duration) error {
	return c.change("set", func(s *socket) {
		s.updateKeepAlive(net.KeepAliveConfig{Enable: !s.keepAlive.Off, Idle: idle, Interval: -1, Count: -1})
	})
}

// SetKeepAliveConfig is as in *net.TCPConn.
func (c *Conn) SetKeepAliveConfig(config net.KeepAliveConfig) error {
	return c.change("set", func(s *socket) { s.updateKeepAlive(config) })
}

func (s *socket) updateKeepAlive(change net.KeepAliveConfig) {
	k := s.keepAlive.InForce()
	netconn.UpdateKeepAlive(&k, change)
	s.keepAlive = transport.KeepAlive{Off: !k.Enable, Idle: k.Idle, Interval: k.Interval, Count: k.Count}
	s.watch()
}
