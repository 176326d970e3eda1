//go:build unix

package netconn_test

import (
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// timedOut is a carrier over IPv6 whose peer has vanished.
type timedOut struct {
	secure.Carrier
	netconn.InPlace
}

func (timedOut) LocalAddr() netip.AddrPort                      { return netip.MustParseAddrPort("[::1]:1") }
func (timedOut) RemoteAddr() netip.AddrPort                     { return netip.MustParseAddrPort("[::1]:2") }
func (timedOut) Readable() bool                                 { return true }
func (timedOut) Read([]byte) (int, error)                       { return 0, socket.ErrLingered }
func (timedOut) Peek(*socket.View, []byte, socket.Peeker) error { return socket.ErrLingered }
func (timedOut) Close() error                                   { return nil }

func newTimedOut(t *testing.T) (net.Conn, syscall.RawConn) {
	conn := netconn.New("tcp", "test", timedOut{})
	t.Cleanup(func() { _ = conn.Close() })
	raw, err := conn.SyscallConn()
	require.NoError(t, err)
	return conn, raw
}

func TestRawReadGivesATimeoutOnce(t *testing.T) {
	conn, raw := newTimedOut(t)
	require.ErrorIs(t, raw.Read(nil), syscall.ETIMEDOUT)
	require.ErrorIs(t, raw.Read(nil), syscall.ECONNRESET)
	_, err := conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, syscall.ETIMEDOUT, "io.Copy to a socket begins with a raw read, and drops its error")
}

func TestControlTakesTheOptionsOfIPv6(t *testing.T) {
	fd, err := syscall.Socket(syscall.AF_INET6, syscall.SOCK_STREAM, 0)
	if err != nil {
		t.Skip("the kernel has no IPv6:", err)
	}
	require.NoError(t, syscall.Close(fd))
	_, raw := newTimedOut(t)
	require.NoError(t, raw.Control(func(fd uintptr) {
		assert.NoError(t, syscall.SetsockoptInt(int(fd), syscall.IPPROTO_IPV6, syscall.IPV6_UNICAST_HOPS, 9))
	}))
}
