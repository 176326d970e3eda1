package rconn_test

import (
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

func totalOf(device string) rconn.RouteMetrics {
	for _, route := range rconn.ProcessMetrics().Routes {
		if route.Transport == rconn.RDMA && route.Device == device {
			return route
		}
	}
	return rconn.RouteMetrics{}
}

func TestMetricsFollowAConnection(t *testing.T) {
	fabric := rconntest.NewFabric()
	defer fabric.Close()
	near, err := fabric.AddHost(rconntest.MLX4, netip.MustParseAddr("192.0.2.1"))
	require.NoError(t, err)
	far, err := fabric.AddHost(rconntest.QLNXR, netip.MustParseAddr("192.0.2.2"))
	require.NoError(t, err)
	devices, err := near.Verbs().Devices()
	require.NoError(t, err)
	before := totalOf(devices[0].Name)

	l, err := far.Listen("tcp", ":7")
	require.NoError(t, err)
	client, err := near.DialContext(t.Context(), "tcp", "192.0.2.2:7")
	require.NoError(t, err)
	server, err := l.Accept()
	require.NoError(t, err)

	atStart := rconn.MetricsOf(client).Doorbells
	_, err = client.Write([]byte("hello"))
	require.NoError(t, err)
	small := rconn.MetricsOf(tls.Client(client, nil))
	assert.Equal(t, rconn.RDMA, small.Transport)
	assert.Equal(t, devices[0].Name, small.Device)
	assert.Equal(t, rconn.Counters{BytesSent: 5, InlineSends: 1, Doorbells: atStart + 1}, small.Counters)
	assert.Positive(t, small.PinnedBytes)

	written, block := 5, make([]byte, 1<<20)
	for rconn.MetricsOf(client).CreditStall < 10*time.Millisecond { // nobody reads
		require.Less(t, written, 64<<20)
		require.NoError(t, client.SetWriteDeadline(time.Now().Add(20*time.Millisecond)))
		n, err := client.Write(block)
		if written += n; err != nil {
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		}
	}
	assert.Equal(t, before.Open+1, totalOf(small.Device).Open)
	closed := make(chan error)
	go func() { closed <- client.Close() }()
	_, err = io.Copy(io.Discard, server)
	require.NoError(t, err)
	require.NoError(t, <-closed)
	require.NoError(t, server.Close())
	require.NoError(t, fabric.Close())

	last, after := rconn.MetricsOf(client), totalOf(small.Device)
	assert.EqualValues(t, written, last.BytesSent)
	assert.EqualValues(t, written, rconn.MetricsOf(server).BytesReceived)
	assert.Positive(t, last.RDMAWrites)
	assert.Zero(t, last.PinnedBytes)
	assert.Equal(t, before.Connections+1, after.Connections)
	assert.Equal(t, before.BytesSent+last.BytesSent, after.BytesSent)
}

func TestMetricsOfAFallback(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	before := rconn.ProcessMetrics().Fallbacks

	dialer := rconn.Dialer{Config: rconn.Config{Transports: []rconn.Transport{rconn.SHM, rconn.TCP}}}
	conn, err := dialer.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	cause := fallback.ReasonOf(conn).Cause
	assert.Equal(t, rconn.ConnMetrics{Transport: rconn.TCP, Fallback: cause}, rconn.MetricsOf(conn))
	assert.Equal(t, before[cause]+1, rconn.ProcessMetrics().Fallbacks[cause])
	assert.Zero(t, rconn.MetricsOf(nil))
}

func TestQUICIsNotCounted(t *testing.T) {
	l := listen(t, listener.Config{Transports: quicAlone})
	conn, err := dial(t, rconn.Config{Transports: quicAlone}, l.Addr().String())
	require.NoError(t, err)
	_, err = conn.Write([]byte("hello"))
	require.NoError(t, err)
	assert.Equal(t, rconn.ConnMetrics{Transport: rconn.QUIC}, rconn.MetricsOf(conn))
}
