package transport

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// keepAliveOn asks the kernel.
func keepAliveOn(t *testing.T, conn net.Conn, err error) (k KeepAlive) {
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	socket, err := conn.(*net.TCPConn).SyscallConn()
	require.NoError(t, err)
	get := func(level, option int) (value int) {
		require.NoError(t, socket.Control(func(fd uintptr) { value, err = unix.GetsockoptInt(int(fd), level, option) }))
		require.NoError(t, err)
		return value
	}
	if get(unix.SOL_SOCKET, unix.SO_KEEPALIVE) == 0 {
		return KeepAlive{Off: true}
	}
	return KeepAlive{
		Idle:     time.Duration(get(unix.IPPROTO_TCP, unix.TCP_KEEPIDLE)) * time.Second,
		Interval: time.Duration(get(unix.IPPROTO_TCP, unix.TCP_KEEPINTVL)) * time.Second,
		Count:    get(unix.IPPROTO_TCP, unix.TCP_KEEPCNT),
	}
}

func TestKeepAliveIsPackageNets(t *testing.T) {
	for _, c := range []struct {
		Config[string]
		period time.Duration // unless it is the system's
	}{
		{},
		{Config[string]{KeepAlive: 1500 * time.Millisecond}, 1500 * time.Millisecond},
		{Config[string]{KeepAlive: -time.Second}, -1},
		{Config[string]{KeepAlive: time.Minute, KeepAliveConfig: net.KeepAliveConfig{Idle: time.Hour, Count: 2}}, time.Minute},
		{Config[string]{KeepAlive: time.Minute, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Count: 2}}, 0},
		{Config[string]{KeepAlive: -1, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: time.Hour, Interval: time.Millisecond}}, time.Hour},
		{Config: Config[string]{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: -1, Interval: -1, Count: -1}}},
	} {
		options, err := c.Options("tcp", nil)
		require.NoError(t, err)
		stack, ours := TCPOf(t.Context()), options.KeepAlive
		l, err := stack.Listen(t.Context(), "tcp", "127.0.0.1:0", TCPListenOptions{KeepAlive: ours})
		require.NoError(t, err)
		conn, err := (&net.Dialer{KeepAlive: c.KeepAlive, KeepAliveConfig: c.KeepAliveConfig}).Dial("tcp", l.Addr().String())
		want := keepAliveOn(t, conn, err)

		conn, err = l.Accept()
		assert.Equal(t, want, keepAliveOn(t, conn, err), "accepted with %+v", ours)
		conn, err = stack.Dial(t.Context(), "tcp", l.Addr().String(), TCPDialOptions{KeepAlive: ours})
		assert.Equal(t, want, keepAliveOn(t, conn, err), "dialled with %+v", ours)
		assert.Equal(t, want.Idle+time.Duration(want.Count)*want.Interval, ours.SilenceLimit())
		if c.KeepAliveConfig.Idle < 0 {
			c.period = want.Idle
		}
		assert.Equal(t, c.period, ours.Period())
		require.NoError(t, l.Close())
	}
}
