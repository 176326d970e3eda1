package integration

import (
	"crypto/tls"
	"net"
	"runtime"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/internal/testutil/testcert"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

// mutualTLS serves either end, and has each demand a certificate of the other.
func mutualTLS(t *testing.T) *tls.Config {
	server, config, err := testcert.New("server.test")
	require.NoError(t, err)
	config.Certificates, config.ClientCAs, config.ClientAuth = server.Certificates, config.RootCAs, tls.RequireAndVerifyClientCert
	return config
}

func protectedOn(t *testing.T, host string, transport rconn.Transport) network {
	config := only(transport)
	config.TLS = mutualTLS(t)
	n := libraryNetwork(host, transport, config)
	n.childDials = "" // another process would lack the key
	n.protected = true
	return n
}

func protectedHosts(t *testing.T) twoHosts {
	b, config := newTwoHosts(t, rconntest.MLX5, rconntest.MLX5), rconn.Config{TLS: mutualTLS(t)}
	b.client.SetConfig(config)
	b.server.SetConfig(config)
	b.protected = true
	return b
}

func TestConformanceWithTLS(t *testing.T) {
	t.Run("TCP", protectedOn(t, "127.0.0.1", rconn.TCP).conform)
	t.Run("emulated RDMA", func(t *testing.T) { protectedHosts(t).conform(t) })
	if runtime.GOOS == "linux" {
		t.Run("shm", protectedOn(t, "127.0.0.1", rconn.SHM).conform)
	}
}

func TestKernelConformanceWithTLS(t *testing.T) {
	needKernel(t)
	protectedOn(t, testbed.IPv4, rconn.RDMA).conform(t)
}

func TestClosesUnderTLSWaitOnceForASilentHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := protectedHosts(t)
		var conns []net.Conn
		for range 4 {
			client, _ := b.pair(t)
			conns = append(conns, client)
		}
		b.link().Cut()
		begun := time.Now()
		for _, conn := range conns {
			require.NoError(t, conn.Close())
		}
		require.Equal(t, 250*time.Millisecond, time.Since(begun))
	})
}

func TestCloseUnderTLSSaysThatItCannotVouch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := protectedHosts(t)
		client, _ := b.pair(t)
		b.link().Cut()
		write(t, client, farewell)
		_ = requireOpError(t, client.Close(), "close", syscall.ETIMEDOUT)
	})
}

func TestStreamUnderTLSNeverGivesUpOnALivePeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := protectedHosts(t)
		client, server := b.pair(t)
		sent := tooMuch()[:writeUntilTimeout(t, client)]
		b.requireCloseOfAFullConnection(t, client.Close())
		time.Sleep(time.Hour)
		renew(t, server)
		requireRead(t, server, sent)
		requireEOF(t, server)
		require.NoError(t, client.(drainable).Drain(t.Context()))
	})
}
