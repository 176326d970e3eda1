package integration

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/netutil"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// These have a process each, where no other test has left a connection with the same addresses.

func TestConnections(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	t.Run("TCP", tcpFallback.showsConnections)
	t.Run("TCP with TLS", protectedOn(t, "127.0.0.1", rconn.TCP).showsConnections)
	t.Run("QUIC", quicOn("127.0.0.1").showsConnections)
	t.Run("shm", sharedMemory.showsConnections)
	t.Run("shm with TLS", protectedOn(t, "127.0.0.1", rconn.SHM).showsConnections)
	t.Run("emulated RDMA", func(t *testing.T) { hostsWithTCP(t, rconn.Config{}, rconn.RDMA).showsConnections(t) })
	t.Run("emulated rsocket", func(t *testing.T) { hostsWithTCP(t, only(rconn.RDMA), rconn.RDMA).withoutTrunks().showsConnections(t) })
	t.Run("emulated TCP", func(t *testing.T) { hostsWithTCP(t, only(rconn.TCP), rconn.TCP).showsConnections(t) })
}

func TestKernelConnections(t *testing.T) {
	needKernel(t)
	if inOwnProcess(t) {
		t.Run("default", defaultRoCE.showsConnections)
		t.Run("bare", bareRoCE.showsConnections)
	}
}

func (n network) showsConnections(t *testing.T) {
	t.Run("behind wrappers", n.wrappersHideNothing)
	t.Run("from dial to Close", n.listFollowsAConnection)
	t.Run("with a stall", n.listShowsAStall)
	t.Run("until it is dropped", n.listKeepsNothingAlive)
}

// hidden has only the methods of net.Conn.
type hidden struct{ net.Conn }

func (n network) wrappersHideNothing(t *testing.T) {
	l := n.listener(t)
	client := n.connect(t, l.Addr().String())
	write(t, client, farewell)
	setAcceptDeadline(t, l, patience)
	limited, err := netutil.LimitListener(l, 1).Accept()
	require.NoError(t, err)
	requireRead(t, limited, farewell)
	assert.Equal(t, n.transport, rconn.TransportOf(limited))
	assert.Same(t, infoOf(t, limited).Fallback, fallback.ReasonOf(limited))
	require.NoError(t, limited.Close())

	require.NoError(t, client.Close())
	runtime.GC()
	wrapped := hidden{tls.Client(hidden{client}, nil)}
	assert.Equal(t, n.transport, rconn.TransportOf(wrapped))
	assert.Same(t, fallback.ReasonOf(client), fallback.ReasonOf(wrapped))
	assert.Equal(t, rconn.MetricsOf(client).BytesSent, rconn.MetricsOf(wrapped).BytesSent)
	assert.Equal(t, rconn.MetricsOf(client).Device, rconn.MetricsOf(wrapped).Device)
	if n.transport == rconn.TCP && !n.protected && !n.emulatedTCP {
		assert.NotNil(t, fallback.ReasonOf(wrapped))
	}
}

// listed returns the entries with a local and a remote address.
func listed(local, remote string) []rconn.ConnInfo {
	return slices.DeleteFunc(rconn.Connections(), func(info rconn.ConnInfo) bool {
		return info.Local.String() != local || info.Remote.String() != remote
	})
}

func infoOf(t *testing.T, conn net.Conn) rconn.ConnInfo {
	t.Helper()
	found := listed(conn.LocalAddr().String(), conn.RemoteAddr().String())
	require.Len(t, found, 1)
	return found[0]
}

func awaitInfo(t *testing.T, conn net.Conn, holds func(rconn.ConnInfo) bool) (info rconn.ConnInfo) {
	t.Helper()
	eventually(t, func() error {
		if info = infoOf(t, conn); !holds(info) {
			return fmt.Errorf("it is %+v", info)
		}
		return nil
	})
	return info
}

func (n network) listFollowsAConnection(t *testing.T) {
	const size = 1000
	l := n.listener(t)
	client, server := n.connect(t, l.Addr().String()), n.accept(t, l)
	sibling, _ := n.connect(t, l.Addr().String()), n.accept(t, l)
	write(t, client, noise(size))
	awaitInfo(t, server, func(info rconn.ConnInfo) bool { return info.Unread >= size })
	requireRead(t, server, noise(size))

	near, far := infoOf(t, client), infoOf(t, server)
	assert.Equal(t, near.BytesSent, far.BytesReceived)
	assert.Zero(t, far.Unread)
	if !n.protected {
		assert.Equal(t, rconn.ConnInfo{
			Local: far.Remote, Remote: far.Local, State: rconn.Established, Transport: n.transport,
			Device: rconn.MetricsOf(client).Device, Backend: near.Backend, Trunk: near.Trunk, BytesSent: size, Fallback: fallback.ReasonOf(client),
		}, near)
	}
	assert.Equal(t, n.transport, far.Transport)
	assert.Equal(t, n.transport == rconn.RDMA, far.Device != "")
	assert.Equal(t, strings.TrimRight(strings.TrimSuffix(far.Device, "_0"), "0"), far.Backend, "devices are named after their drivers")
	if n.transport == rconn.TCP || n.bare {
		assert.Zero(t, near.Trunk)
	} else {
		assert.NotZero(t, near.Trunk)
		assert.Equal(t, near.Trunk, infoOf(t, sibling).Trunk)
		assert.NotEqual(t, near.Trunk, far.Trunk)
	}

	if !n.protected { // whose half-close is a record
		require.NoError(t, client.CloseWrite())
		requireEOF(t, server)
		assert.Equal(t, rconn.FinWait, infoOf(t, client).State)
		assert.Equal(t, rconn.CloseWait, infoOf(t, server).State)
		require.NoError(t, server.CloseWrite())
		awaitInfo(t, client, func(info rconn.ConnInfo) bool { return info.State == rconn.Ended })
	}
	require.NoError(t, errors.Join(client.Close(), server.Close()))
	eventually(t, func() error { // TLS on TCP closes its socket when the peer has answered
		if left := append(listed(near.Local.String(), near.Remote.String()), listed(far.Local.String(), far.Remote.String())...); len(left) > 0 {
			return fmt.Errorf("closed, and listed: %+v", left)
		}
		return nil
	})
}

func (n network) listShowsAStall(t *testing.T) {
	if n.transport == rconn.TCP && n.emulatedTCP {
		return // which does not time them
	}
	client, server := n.pair(t)
	written := inBackground(func() error {
		_, err := client.Write(tooMuch())
		return err
	})
	awaitInfo(t, client, func(info rconn.ConnInfo) bool { return info.CreditStall > 0 })
	require.NoError(t, client.SetWriteDeadline(time.Now()))
	require.ErrorIs(t, written(), os.ErrDeadlineExceeded)
	awaitInfo(t, server, func(info rconn.ConnInfo) bool { return info.Unread > 0 })
}

func (n network) listKeepsNothingAlive(t *testing.T) {
	l := n.listener(t)
	client, err := n.dial(bounded(t), "tcp", l.Addr().String())
	require.NoError(t, err)
	server := n.accept(t, l)
	require.Equal(t, n.transport, rconn.TransportOf(hidden{client}))
	info := infoOf(t, client)

	closed := make(chan error, 1)
	go func() { closed <- readError(server) }()
	eventually(t, func() error {
		if runtime.GC(); len(closed) == 0 || len(listed(info.Local.String(), info.Remote.String())) > 0 {
			return errors.New("the dropped connection is open or listed")
		}
		return nil
	})
}

func TestWrapperWithAnotherAddressIsNotTakenForItsConnection(t *testing.T) {
	client, _ := sharedMemory.pair(t)
	equal := *client.LocalAddr().(*net.TCPAddr)
	assert.Empty(t, rconn.TransportOf(readdressed{client, &equal}))
	assert.Empty(t, rconn.TransportOf(readdressed{client, nil}))
}

type readdressed struct {
	net.Conn
	local net.Addr
}

func (r readdressed) LocalAddr() net.Addr { return r.local }

func TestEmulatedConnectionsShowMoves(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	onFailoverRig(t, func(r *failoverRig) {
		client, server := r.open()
		r.start(1)
		expect := func(transport rconn.Transport, moves uint64, fallbacks map[fallback.Cause]int) {
			synctest.Wait()
			for _, conn := range []net.Conn{client, server} {
				info := infoOf(r.t, conn)
				assert.Equal(r.t, transport, info.Transport)
				assert.Equal(r.t, transport, rconn.TransportOf(hidden{conn}))
				assert.Equal(r.t, moves, info.Moves)
				assert.Same(r.t, fallback.ReasonOf(hidden{conn}), info.Fallback)
				assert.Equal(r.t, transport == rconn.TCP, info.Fallback != nil)
			}
			assert.Len(r.t, rconn.Connections(), 4, "the control connection is not the program's")
			assert.Equal(r.t, fallbacks, rconn.ProcessMetrics().OpenFallbacks)
		}
		expect(rconn.RDMA, 0, map[fallback.Cause]int{})
		r.outage(func() { expect(rconn.TCP, 1, map[fallback.Cause]int{fallback.PathFailed: 4}) })
		expect(rconn.RDMA, 2, map[fallback.Cause]int{})
	})
}

func TestConnectionDroppedOnAFakeClockLeavesTheList(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	onFakeClock(t, func(t *testing.T, b twoHosts) {
		conn, err := b.dial(bounded(t), "tcp", b.listener(t).Addr().String())
		require.NoError(t, err)
		require.NotEmpty(t, rconn.Connections())
		runtime.KeepAlive(conn)
	})
	require.Eventually(t, func() bool {
		runtime.GC()
		return len(rconn.Connections()) == 0
	}, patience, time.Millisecond)
}

func TestOpenFallbacksFallWithClose(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	l := packageNet.listener(t)
	conn := libraryNetwork("127.0.0.1", rconn.TCP, sharedOrTCP).connect(t, l.Addr().String())
	require.IsType(t, new(net.TCPConn), conn)
	assert.Equal(t, map[fallback.Cause]int{fallback.NoSHM: 1}, rconn.ProcessMetrics().OpenFallbacks)
	require.NoError(t, conn.Close())
	assert.Empty(t, rconn.ProcessMetrics().OpenFallbacks)
	assert.Empty(t, rconn.Connections())
}

// BenchmarkConnections times a list of 100,000 connections, and the longest round trip that
// one of them makes meanwhile.
func BenchmarkConnections(b *testing.B) {
	var client, server net.Conn
	for range 2 { // a listener has no more than 31,744 from one address
		l := sharedMemory.listener(b)
		for range 25_000 {
			client, server = sharedMemory.connect(b, l.Addr().String()), sharedMemory.accept(b, l)
		}
	}
	for name, look := range map[string]func(){
		"control": func() { noise(8 << 20) }, // keeps a processor as busy, and takes no lock
		"list":    func() { rconn.Connections() },
		"metrics": func() { rconn.ProcessMetrics() },
	} {
		b.Run(name, func(b *testing.B) {
			renew(b, client, server)
			var trips []time.Duration
			stop := make(chan struct{}, 1)
			wait := inBackground(func() (err error) {
				for message := make([]byte, 64); len(stop) == 0 && err == nil; {
					begun := time.Now()
					err = errors.Join(passOn(client, server, message, func() {}), passOn(server, client, message, func() {}))
					trips = append(trips, time.Since(begun))
					time.Sleep(100 * time.Microsecond)
				}
				return err
			})
			for b.Loop() {
				look()
			}
			stop <- struct{}{}
			require.NoError(b, wait())
			slices.Sort(trips)
			b.ReportMetric(float64(trips[len(trips)*99/100].Microseconds()), "p99-µs")
			b.ReportMetric(float64(trips[len(trips)-1].Microseconds()), "max-µs")
		})
	}
}
