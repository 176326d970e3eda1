package listener_test

import (
	"crypto/tls"
	"net"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

var every = listener.Config{Transports: []rconn.Transport{rconn.RDMA, rconn.QUIC, rconn.TCP}}

func TestOnePortNumberForEveryTransport(t *testing.T) {
	l, err := every.Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	for _, transport := range []rconn.Transport{rconn.QUIC, rconn.TCP, rconn.QUIC} {
		dialer := rconn.Dialer{Config: rconn.Config{Transports: []rconn.Transport{transport}}}
		client, err := dialer.Dial("tcp", l.Addr().String())
		require.NoError(t, err)
		defer client.Close()
		server, err := l.Accept()
		require.NoError(t, err)
		defer server.Close()
		assert.Equal(t, transport, rconn.TransportOf(server))
		assert.Equal(t, l.Addr().String(), server.LocalAddr().String())
	}
}

func TestPortTakenOnUDPAlone(t *testing.T) {
	quic := listener.Config{Transports: []rconn.Transport{rconn.QUIC}}
	first, err := every.Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, first.Close())
	address := first.Addr().String()
	holder, err := quic.Listen(t.Context(), "tcp", address)
	require.NoError(t, err, "Close frees the UDP port")
	defer holder.Close()

	_, err = every.Listen(t.Context(), "tcp", address)
	require.ErrorIs(t, err, syscall.EADDRINUSE)
	require.ErrorContains(t, err, "listen tcp "+address)
	tcp, err := net.Listen("tcp", address)
	require.NoError(t, err, "the failure frees the TCP port")
	require.NoError(t, tcp.Close())
}

func TestUnusableTLSSaysWhatIsValid(t *testing.T) {
	for complaint, bad := range map[string]*tls.Config{
		"needs Certificates, GetCertificate or GetConfigForClient": {},
		"needs TLS 1.3": {MaxVersion: tls.VersionTLS12},
	} {
		config := every
		config.TLS = bad
		_, err := config.Listen(t.Context(), "tcp", "127.0.0.1:0")
		require.ErrorContains(t, err, complaint)
	}
}

func TestListenerThatIsDroppedFreesItsPort(t *testing.T) {
	l, err := every.Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := l.Addr().String()
	assert.Eventually(t, func() bool {
		runtime.GC()
		next, err := every.Listen(t.Context(), "tcp", address)
		return err == nil && next.Close() == nil
	}, time.Minute, time.Millisecond)
}
