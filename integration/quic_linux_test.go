package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func init() { roles["QUIC echo"] = echoOverQUIC }

// echoOverQUIC serves one connection, without the privilege to enlarge its socket's buffers.
func echoOverQUIC([]string) error {
	if os.Geteuid() == 0 {
		if err := dropRoot("0"); err != nil {
			return err
		}
	}
	l, err := quicOn("127.0.0.1").listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(l.Addr())
	conn, err := l.Accept()
	if err != nil {
		return err
	}
	_, err = io.Copy(conn, conn)
	return errors.Join(err, conn.Close(), conn.(drainable).Drain(context.Background()))
}

// In a guest, because a host may grant all that quic-go asks for.
func TestKernelQUICIsQuietWithSmallBuffers(t *testing.T) {
	needKernel(t)
	setSysctl(t, "net/core/rmem_max", "212992")

	server := startRole(t, "QUIC echo")
	conn, data := quicOn("127.0.0.1").connect(t, server.line()), noise(1<<20)
	sent := inBackground(func() error {
		_, err := conn.Write(data)
		return errors.Join(err, conn.CloseWrite())
	})
	echo, err := io.ReadAll(conn)
	require.NoError(t, errors.Join(err, sent()))
	assert.True(t, bytes.Equal(data, echo))
	assert.Empty(t, server.finish()+server.stderr.String())
}

func TestQUICServersDeathResets(t *testing.T) {
	server, config := startRole(t, "QUIC echo"), only(rconn.QUIC)
	config.KeepAlive = time.Second
	conn := libraryNetwork("127.0.0.1", rconn.QUIC, config).connect(t, server.line())
	require.NoError(t, server.cmd.Process.Kill())
	require.ErrorIs(t, readError(conn), syscall.ECONNRESET)
}

func TestQUICDialOnADeadServersTrunkIsRefused(t *testing.T) {
	server, n := startRole(t, "QUIC echo"), quicOn("127.0.0.1")
	address := server.line()
	conn := n.connect(t, address)
	require.NoError(t, conn.CloseWrite())
	server.finish()
	_, err := n.dial(bounded(t), "tcp", address)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
}

func TestIdleQUICConnectionsCostNoSocketOrGoroutine(t *testing.T) {
	count := 1000
	if fullRun {
		count = 10_000
	}
	n := quicOn("127.0.0.1")
	l := n.listener(t)
	first := n.connect(t, l.Addr().String())
	n.accept(t, l)
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(entries)
	}
	goroutines, sockets := runtime.NumGoroutine(), descriptors()

	servers, sources := make([]net.Conn, count), map[string]bool{first.LocalAddr().String(): true}
	for i := range servers {
		write(t, n.connect(t, l.Addr().String()), farewell)
		servers[i] = n.accept(t, l)
		sources[servers[i].RemoteAddr().String()] = true
	}
	assert.Len(t, sources, count+1)
	assert.Less(t, runtime.NumGoroutine(), goroutines+count/10)
	assert.Less(t, descriptors(), sockets+count/10)
	for _, server := range servers {
		requireRead(t, server, farewell)
	}
}

func TestKernelQUICBesideRDMA(t *testing.T) {
	needKernel(t)
	every := rconn.Config{Transports: []rconn.Transport{rconn.RDMA, rconn.QUIC, rconn.TCP}}
	l := libraryNetwork("", "", every).listener(t)
	for _, host := range []string{testbed.IPv4, testbed.IPv6} {
		for transport, want := range map[rconn.Transport]fallback.Cause{rconn.RDMA: "", rconn.QUIC: fallback.PeerChoseQUIC, rconn.TCP: fallback.PeerChoseTCP} {
			n, address := libraryNetwork(host, transport, only(transport)), net.JoinHostPort(host, portOf(l.Addr()))
			n.connect(t, address)
			server := n.accept(t, l)
			assert.Equal(t, address, server.LocalAddr().String())
			if want == "" {
				assert.Nil(t, fallback.ReasonOf(server))
			} else {
				requireCause(t, want, fallback.ReasonOf(server))
			}
		}
	}
}

// isolateThisTest gives the test's goroutine, and the programs it starts, a network of their own.
func isolateThisTest(t *testing.T) {
	needKernel(t)
	runtime.LockOSThread() // for good: the thread and its namespace end with the test
	require.NoError(t, unix.Unshare(unix.CLONE_NEWNET))
}

func TestKernelQUICKeepsTheZone(t *testing.T) {
	isolateThisTest(t)
	run(t, "ip link set lo up")
	run(t, "ip address add fe80::1/64 dev lo nodad")
	n := quicOn("")
	l := n.listener(t)
	address := net.JoinHostPort("fe80::1%lo", portOf(l.Addr()))
	client, server := n.connect(t, address), n.accept(t, l)
	assert.Equal(t, address, client.RemoteAddr().String())
	assert.Equal(t, address, server.LocalAddr().String())
	assert.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
}

func TestKernelQUICOnASmallLink(t *testing.T) {
	isolateThisTest(t)
	const smallest = 1200 + 28
	n := quicOn("127.0.0.1")

	run(t, fmt.Sprint("ip link set lo up mtu ", smallest))
	client, server := n.pair(t)
	write(t, client, noise(50_000))
	requireRead(t, server, noise(50_000))

	run(t, fmt.Sprint("ip link set lo mtu ", smallest-1))
	_, err := dedicatedQUIC().dial(bounded(t), "tcp", client.RemoteAddr().String()) // a handshake needs the room
	require.ErrorIs(t, err, syscall.EMSGSIZE)
	require.ErrorContains(t, err, "1,200 bytes")

	// A link that is away for a moment ends nothing.
	run(t, fmt.Sprint("ip link set lo down mtu ", smallest))
	write(t, client, noise(1000))
	write(t, server, noise(1000))
	time.Sleep(200 * time.Millisecond)
	run(t, "ip link set lo up")
	requireRead(t, server, noise(1000))
	requireRead(t, client, noise(1000))
}
