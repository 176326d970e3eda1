package redirect

import (
	"net"
	"os"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A loopback address takes no RDMA, but the suites and their certificates know no other. So in a
// guest Soft-RoCE's addresses are used, and loopback's are shown.

var inGuest = os.Getenv(testbed.Env) != ""

func listenAddress(address string) string {
	return withHost(address, map[string]string{"localhost": testbed.IPv4, "127.0.0.1": testbed.IPv4, "::1": testbed.IPv6})
}

func dialAddress(address string) string {
	return withHost(listenAddress(address), map[string]string{"": testbed.IPv4, "0.0.0.0": testbed.IPv4, "::": testbed.IPv6})
}

func withHost(address string, replacements map[string]string) string {
	host, port, err := net.SplitHostPort(address)
	if replacement, ok := replacements[host]; ok && err == nil && inGuest {
		return net.JoinHostPort(replacement, port)
	}
	return address
}

func shown(address net.Addr) net.Addr {
	switch tcp := address.(*net.TCPAddr); tcp.IP.String() {
	case testbed.IPv4:
		return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: tcp.Port}
	case testbed.IPv6:
		return &net.TCPAddr{IP: net.IPv6loopback, Port: tcp.Port}
	}
	return address
}

type loopbackConn struct{ *rconn.Conn }

func (c *loopbackConn) LocalAddr() net.Addr  { return shown(c.Conn.LocalAddr()) }
func (c *loopbackConn) RemoteAddr() net.Addr { return shown(c.Conn.RemoteAddr()) }
