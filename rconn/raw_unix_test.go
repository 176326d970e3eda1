//go:build unix

package rconn_test

import (
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func rawPairWithTLS(t *testing.T, transport rconn.Transport) (client, server net.Conn, raw syscall.RawConn) {
	serverTLS, clientTLS := certificates(t)
	alone := []rconn.Transport{transport}
	l := listen(t, listener.Config{Transports: alone, TLS: serverTLS})
	client, err := dial(t, rconn.Config{Transports: alone, TLS: clientTLS}, l.Addr().String())
	require.NoError(t, err)
	raw, err = client.(syscall.Conn).SyscallConn()
	require.NoError(t, err)
	return client, requireNext(t, l, client), raw
}

func TestReadWaitsForARawRead(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport rconn.Transport) {
		client, server, raw := rawPairWithTLS(t, transport)
		_, err := server.Write([]byte("ab"))
		require.NoError(t, err)
		got, read := make([]byte, 2), make(chan error, 1)
		require.NoError(t, raw.Read(func(fd uintptr) (done bool) {
			if n, _ := syscall.Read(int(fd), got[:1]); n != 1 {
				return false
			}
			go func() {
				_, err := io.ReadFull(client, got[1:])
				read <- err
			}()
			time.Sleep(20 * time.Millisecond)
			return true
		}))
		require.NoError(t, <-read)
		require.Equal(t, "ab", string(got))
	})
}

// Close leaves a goroutine reading, so this is for the race detector.
func TestRawReadAfterClose(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport rconn.Transport) {
		client, _, raw := rawPairWithTLS(t, transport)
		require.NoError(t, client.Close())
		time.Sleep(20 * time.Millisecond)
		require.ErrorIs(t, raw.Read(func(uintptr) bool { return true }), net.ErrClosed)
	})
}
