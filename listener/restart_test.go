package listener_test

import (
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// draining returns a socket like that of an old server, whose TCP port is free again.
func draining(t *testing.T) net.PacketConn {
	first, err := every.Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, first.Close())
	udp, err := net.ListenPacket("udp", first.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = udp.Close() })
	return udp
}

func requireServes(t *testing.T, l net.Listener, transport rconn.Transport) {
	dialer := rconn.Dialer{Config: rconn.Config{Transports: []rconn.Transport{transport}}}
	client, err := dialer.DialContext(t.Context(), "tcp", l.Addr().String())
	require.NoError(t, err)
	defer client.Close()
	server, err := l.Accept()
	require.NoError(t, err)
	defer server.Close()
	assert.Equal(t, transport, rconn.TransportOf(server))
}

func TestQUICIsTakenWhenItsPortIsFree(t *testing.T) {
	old := draining(t)
	opened, err := every.Listen(t.Context(), "tcp", old.LocalAddr().String())
	require.NoError(t, err)
	defer opened.Close()
	l := opened.(*listener.Listener)
	requireServes(t, l, rconn.TCP)
	require.Equal(t, fallback.QUICPortTaken, l.Reason().Next.Cause, "loopback's reason comes first")

	require.NoError(t, old.Close())
	require.Eventually(t, func() bool { return l.Reason().Next == nil }, time.Minute, time.Millisecond)
	requireServes(t, l, rconn.QUIC)
}

func TestListenerThatWaitsForQUICCanBeClosed(t *testing.T) {
	l, err := every.Listen(t.Context(), "tcp", draining(t).LocalAddr().String())
	require.NoError(t, err)
	require.NoError(t, l.Close())
}

func TestTakenUDPPortIsAnErrorWithNothingElseToServe(t *testing.T) {
	address := draining(t).LocalAddr().String()
	for _, transports := range [][]rconn.Transport{{rconn.QUIC}, {rconn.RDMA, rconn.QUIC}} {
		_, err := (&listener.Config{Transports: transports}).Listen(t.Context(), "tcp", address)
		require.ErrorIs(t, err, syscall.EADDRINUSE)
		require.ErrorContains(t, err, "UDP port")
	}
}
