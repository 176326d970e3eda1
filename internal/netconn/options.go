package netconn

import (
	"cmp"
	"context"
	"errors"
	"net"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A Tunable is a carrier that has some of a socket's options. One that is not ignores them.
type Tunable interface {
	// ChangeKeepAlive shows change the figures in force, which are all positive, and stay so.
	ChangeKeepAlive(change func(*net.KeepAliveConfig))
	SetReadBuffer(bytes int)
}

// Options are the setters that *net.TCPConn has beyond those of net.Conn.
type Options interface {
	SetLinger(seconds int) error
	SetNoDelay(noDelay bool) error
	SetKeepAlive(on bool) error
	SetKeepAlivePeriod(idle time.Duration) error
	SetKeepAliveConfig(net.KeepAliveConfig) error
	SetReadBuffer(bytes int) error
	SetWriteBuffer(bytes int) error
}

// SetLinger says what Close does: reset the connection if 0, and wait so long if more.
func (c *Conn) SetLinger(seconds int) error {
	const year = 365 * 24 * 60 * 60
	c.linger.Store(int32(min(max(seconds, -1), year)) + 1)
	return c.checkSet()
}

// closeStream closes as SetLinger has said.
func (c *Conn) closeStream() error {
	if c.closed.Swap(true) {
		return net.ErrClosed
	}
	switch seconds := c.linger.Load() - 1; {
	case seconds < 0:
		return c.stream.Close()
	case seconds == 0:
		c.stream.Reset()
		return nil
	default:
		return c.closeWithin(time.Duration(seconds) * time.Second)
	}
}

// closeWithin waits for the peer as long as the program has said, in place of socket.PauseLimit.
func (c *Conn) closeWithin(limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	stream, closed := c.stream, make(chan error, 1)
	go func() {
		err := stream.Close()
		if errors.Is(err, socket.ErrUnconfirmed) {
			err = socket.CloseError(stream.Drain(ctx))
		}
		closed <- err
	}()
	select {
	case err := <-closed:
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	case <-ctx.Done():
	}
	return socket.ErrLingerOver
}

// SetNoDelay has no effect. False only permits a delay, and no write waits for a timer.
func (c *Conn) SetNoDelay(bool) error { return c.checkSet() }

// SetWriteBuffer has no effect: Write takes what the peer has room for.
func (c *Conn) SetWriteBuffer(int) error { return c.checkSet() }

// SetReadBuffer fixes how much the peer can write ahead.
func (c *Conn) SetReadBuffer(bytes int) error {
	return c.tune(func(t Tunable) { t.SetReadBuffer(bytes) })
}

// SetKeepAlive turns probes on or off.
func (c *Conn) SetKeepAlive(on bool) error {
	return c.SetKeepAliveConfig(net.KeepAliveConfig{Enable: on, Idle: -1, Interval: -1, Count: -1})
}

// SetKeepAlivePeriod sets the idle time, and turns nothing on.
func (c *Conn) SetKeepAlivePeriod(idle time.Duration) error {
	return c.changeKeepAlive(func(k *net.KeepAliveConfig) { setSeconds(&k.Idle, idle) })
}

// SetKeepAliveConfig takes zero for package net's default, and leaves what is negative as it is.
func (c *Conn) SetKeepAliveConfig(config net.KeepAliveConfig) error {
	return c.changeKeepAlive(func(k *net.KeepAliveConfig) { UpdateKeepAlive(k, config) })
}

// UpdateKeepAlive does to the figures in force what SetKeepAliveConfig does to a socket's.
func UpdateKeepAlive(k *net.KeepAliveConfig, change net.KeepAliveConfig) {
	k.Enable = change.Enable
	setSeconds(&k.Idle, change.Idle)
	setSeconds(&k.Interval, change.Interval)
	if change.Count >= 0 {
		k.Count = cmp.Or(change.Count, socket.DefaultProbes)
	}
}

func setSeconds(setting *time.Duration, to time.Duration) {
	if to >= 0 {
		*setting = socket.WholeSeconds(cmp.Or(to, socket.DefaultKeepAlive))
	}
}

func (c *Conn) changeKeepAlive(change func(*net.KeepAliveConfig)) error {
	return c.tune(func(t Tunable) { t.ChangeKeepAlive(change) })
}

func (c *Conn) tune(do func(Tunable)) error {
	if tunable, ok := c.carrier.(Tunable); ok && !c.closed.Load() {
		do(tunable)
	}
	return c.checkSet()
}

func (c *Conn) checkSet() error {
	if c.closed.Load() {
		return c.opError("set", net.ErrClosed)
	}
	return nil
}
