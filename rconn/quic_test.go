package rconn_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/testutil/testcert"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

var (
	quicAlone   = []rconn.Transport{rconn.QUIC}
	quicThenTCP = []rconn.Transport{rconn.QUIC, rconn.TCP}
)

func listen(t *testing.T, config listener.Config) net.Listener {
	l, err := config.Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func dial(t *testing.T, config rconn.Config, address string) (net.Conn, error) {
	conn, err := (&rconn.Dialer{Config: config}).DialContext(t.Context(), "tcp", address)
	if err == nil {
		t.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

// requireNext requires that the listener's next connection is the client's.
func requireNext(t *testing.T, l net.Listener, client net.Conn) net.Conn {
	server, err := l.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	require.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
	require.Equal(t, rconn.TransportOf(client), rconn.TransportOf(server))
	return server
}

// deafToUDP returns a TCP listener, and the socket that swallows its port's UDP.
func deafToUDP(t *testing.T) (net.Listener, net.PacketConn) {
	for {
		l := listen(t, listener.Config{Transports: []rconn.Transport{rconn.TCP}})
		udp, err := net.ListenPacket("udp", l.Addr().String())
		if !errors.Is(err, syscall.EADDRINUSE) {
			require.NoError(t, err)
			t.Cleanup(func() { _ = udp.Close() })
			return l, udp
		}
	}
}

func TestQUICStandsInForRDMA(t *testing.T) {
	config := rconn.Config{Transports: []rconn.Transport{rconn.RDMA, rconn.QUIC}}
	l := listen(t, listener.Config(config))
	why := l.(*listener.Listener).Reason().Cause
	before := fallback.Counts()[why]

	client, err := dial(t, config, l.Addr().String())
	require.NoError(t, err)
	for _, conn := range []net.Conn{client, requireNext(t, l, client)} {
		assert.Equal(t, rconn.QUIC, rconn.TransportOf(tls.Client(conn, nil)))
		assert.Equal(t, why, fallback.ReasonOf(tls.Client(conn, nil)).Cause)
	}
	assert.Equal(t, before+2, fallback.Counts()[why])

	chosen, err := dial(t, rconn.Config{Transports: quicAlone}, l.Addr().String())
	require.NoError(t, err)
	assert.Nil(t, fallback.ReasonOf(chosen))
}

func TestQUICToAClosedPortIsRefused(t *testing.T) {
	l, udp := deafToUDP(t)
	require.NoError(t, udp.Close())
	_, err := dial(t, rconn.Config{Transports: quicAlone}, l.Addr().String())
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	require.ErrorContains(t, err, "dial tcp "+l.Addr().String()+": connection refused: nothing takes QUIC")

	conn, err := dial(t, rconn.Config{Transports: quicThenTCP}, l.Addr().String())
	require.NoError(t, err)
	requireNext(t, l, conn)
	assert.Equal(t, fallback.NoQUIC, fallback.ReasonOf(conn).Cause)
}

func TestPeerSilentOnQUICIsAskedOnce(t *testing.T) {
	l, udp := deafToUDP(t)
	senders := func() (count int) {
		_, err := udp.WriteTo([]byte{0}, udp.LocalAddr())
		require.NoError(t, err)
		for last := ""; ; {
			_, from, err := udp.ReadFrom(make([]byte, 2000))
			require.NoError(t, err)
			if from.String() == udp.LocalAddr().String() {
				return count
			} else if from.String() != last {
				count, last = count+1, from.String()
			}
		}
	}
	for _, complaint := range []string{"check that the network passes UDP", "an earlier dial", "an earlier dial"} {
		conn, err := dial(t, rconn.Config{Transports: quicThenTCP}, l.Addr().String())
		require.NoError(t, err)
		requireNext(t, l, conn)
		require.ErrorContains(t, fallback.ReasonOf(conn), complaint)
	}
	assert.LessOrEqual(t, senders(), 1)

	last := rconn.Dialer{Config: rconn.Config{Transports: quicAlone}, Timeout: 400 * time.Millisecond}
	_, err := last.Dial("tcp", l.Addr().String())
	require.ErrorIs(t, err, context.DeadlineExceeded, "with no transport to follow, the peer gets all the time")
}

func TestFailedQUICDialsLeaveNoSocket(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it counts descriptors in /proc")
	}
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(entries)
	}
	silent, _ := deafToUDP(t)
	closed, udp := deafToUDP(t)
	require.NoError(t, udp.Close())
	untrusted := listen(t, listener.Config{Transports: quicAlone})
	dialer := rconn.Dialer{
		Config:  rconn.Config{Transports: quicAlone, TLS: &tls.Config{}},
		Timeout: 50 * time.Millisecond,
		Resolver: &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
			return nil, errors.New("no name server")
		}},
	}
	before := descriptors()
	for _, address := range []string{silent.Addr().String(), closed.Addr().String(), untrusted.Addr().String(), "nowhere.invalid:1", "no port"} {
		_, err := dialer.Dial("tcp", address)
		require.ErrorAs(t, err, new(*net.OpError))
	}
	assert.Eventually(t, func() bool { return descriptors() <= before }, time.Minute, time.Millisecond)
}

func TestWhichQUICDialsShareAHandshake(t *testing.T) {
	server, client, err := testcert.New("server.test")
	require.NoError(t, err)
	var handshakes atomic.Int32
	server.VerifyConnection = func(tls.ConnectionState) error {
		handshakes.Add(1)
		return nil
	}
	_, port, _ := net.SplitHostPort(listen(t, listener.Config{Transports: quicAlone, TLS: server}).Addr().String())
	anyName := &tls.Config{InsecureSkipVerify: true}
	for _, c := range []struct {
		name   string
		dialer rconn.Dialer
		host   string
		want   int32 // for two dials
	}{
		{"no settings", rconn.Dialer{}, "127.0.0.1", 1},
		{"a name that is not verified", rconn.Dialer{}, "localhost", 0},
		{"KeepAlive", rconn.Dialer{Config: rconn.Config{KeepAlive: time.Hour}}, "127.0.0.1", 1},
		{"KeepAliveConfig", rconn.Dialer{Config: rconn.Config{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: time.Minute}}}, "127.0.0.1", 1},
		{"LocalAddr", rconn.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}}, "127.0.0.1", 1},
		{"TLS", rconn.Dialer{Config: rconn.Config{TLS: client}}, "127.0.0.1", 1},
		{"other TLS", rconn.Dialer{Config: rconn.Config{TLS: anyName}}, "127.0.0.1", 1},
		{"another name", rconn.Dialer{Config: rconn.Config{TLS: anyName}}, "localhost", 1},
		{"Dedicated", rconn.Dialer{Config: rconn.Config{Dedicated: true}}, "127.0.0.1", 2},
	} {
		c.dialer.Transports = quicAlone
		for range 2 {
			conn, err := c.dialer.Dial("tcp4", net.JoinHostPort(c.host, port))
			require.NoError(t, err, c.name)
			t.Cleanup(func() { _ = conn.Close() })
		}
		assert.Equal(t, c.want, handshakes.Swap(0), c.name)
	}
}

func TestQUICDialsFromLocalAddr(t *testing.T) {
	l := listen(t, listener.Config{Transports: quicAlone})
	_, udp := deafToUDP(t)
	dialer := rconn.Dialer{Config: rconn.Config{Transports: quicAlone}, LocalAddr: (*net.TCPAddr)(udp.LocalAddr().(*net.UDPAddr))}
	_, err := dialer.Dial("tcp", l.Addr().String())
	require.ErrorIs(t, err, syscall.EADDRINUSE)

	require.NoError(t, udp.Close())
	conn, err := dialer.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	assert.Equal(t, dialer.LocalAddr.String(), requireNext(t, l, conn).RemoteAddr().String())
}

func TestQUICServerRestartsInOneProcess(t *testing.T) {
	config := listener.Config{Transports: quicAlone}
	first := listen(t, config)
	address := first.Addr().String()
	client, err := dial(t, rconn.Config(config), address)
	require.NoError(t, err)
	server := requireNext(t, first, client)
	require.NoError(t, first.Close())
	_, err = dial(t, rconn.Config(config), address)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)

	second, err := config.Listen(t.Context(), "tcp", address)
	require.NoError(t, err)
	newcomer, err := dial(t, rconn.Config(config), address)
	require.NoError(t, err)
	require.NoError(t, errors.Join(requireNext(t, second, newcomer).Close(), second.Close()))

	_, err = io.WriteString(server, "still here")
	require.NoError(t, errors.Join(err, server.Close()))
	heard, err := io.ReadAll(client)
	require.NoError(t, err)
	assert.Equal(t, "still here", string(heard))

	assert.Eventually(t, func() bool {
		udp, err := net.ListenPacket("udp", address)
		return err == nil && udp.Close() == nil
	}, time.Minute, time.Millisecond, "the last connection frees the port")
}
