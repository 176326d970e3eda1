package integration

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

// These tests have Go at both ends. TestKernelPreload has the real librspreload.

var forkMode = rconn.Config{Transports: []rconn.Transport{rconn.RDMA}, RsocketsFork: true}

func TestForkModeNeedsRDMAAlone(t *testing.T) {
	for _, list := range []string{"", "tcp", "iwarp", "rdma,quic"} {
		t.Setenv("RCONN_TRANSPORTS", list)
		_, err := (&listener.Config{RsocketsFork: true}).Listen(t.Context(), "tcp", "127.0.0.1:0")
		require.ErrorContains(t, err, "RCONN_TRANSPORTS=rdma", list)
	}
	address := packageNet.listener(t).Addr().String()
	t.Setenv("RCONN_RSOCKETS_FORK", "1")
	_, err := rconn.Dial("tcp", address)
	require.ErrorContains(t, err, "RCONN_TRANSPORTS=rdma")
	t.Setenv("RCONN_RSOCKETS_FORK", "perhaps")
	_, err = rconn.Dial("tcp", address)
	require.ErrorContains(t, err, `RCONN_RSOCKETS_FORK is "perhaps"`)
}

func TestEmulatedForkModeNeedsAFabricWithTCP(t *testing.T) {
	b := newTwoHosts(t, rconntest.MLX5, rconntest.MLX5)
	b.server.SetConfig(forkMode)
	_, err := b.server.Listen("tcp", ":0")
	require.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestEmulatedForkModeListener(t *testing.T) {
	b := hostsWithTCP(t, forkMode, rconn.RDMA)
	l := b.listener(t)
	address := l.Addr().String()
	for _, config := range []rconn.Config{forkMode, forkMode, only(rconn.RDMA), {Rsockets: true}} {
		b.client.SetConfig(config)
		write(t, b.patient().connect(t, address), farewell)
		requireRead(t, b.accept(t, l), farewell)
	}

	b.transport = rconn.TCP
	for _, config := range []rconn.Config{{}, only(rconn.TCP)} {
		b.client.SetConfig(config)
		greeted := b.connect(t, address)
		requireRead(t, greeted, make([]byte, 4))
		requireEOF(t, greeted)
	}

	require.NoError(t, l.Close())
	_, err := b.dial(bounded(t), "tcp", address)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
}

func TestEmulatedForkModeListenerNeedsTheTCPPort(t *testing.T) {
	b := hostsWithTCP(t, only(rconn.TCP), rconn.RDMA)
	holder := b.listener(t)
	b.server.SetConfig(forkMode)
	_, err := b.server.Listen("tcp", holder.Addr().String())
	require.ErrorIs(t, err, syscall.EADDRINUSE)

	require.NoError(t, holder.Close())
	b.listenerAt(t, holder.Addr().String())
}

func TestEmulatedForkModeDialsAnotherKindOfServer(t *testing.T) {
	b := hostsWithTCP(t, only(rconn.TCP), rconn.TCP)
	b.client.SetConfig(forkMode)
	l := b.listener(t)
	dial := func(ctx context.Context) func() error {
		return inBackground(func() error { return failureOf(b.dial(ctx, "tcp", l.Addr().String())) })
	}
	requireResetWithNoByte := func(t *testing.T, server net.Conn) {
		received, err := io.ReadAll(server)
		assert.Empty(t, received)
		require.ErrorIs(t, err, syscall.ECONNRESET)
	}

	t.Run("that speaks first", func(t *testing.T) {
		dialled := dial(bounded(t))
		server := b.accept(t, l)
		write(t, server, []byte("220 ready"))
		err := dialled()
		requireDialCause(t, fallback.PeerProtocol, err)
		require.ErrorContains(t, err, "not in librspreload's fork mode")
		requireResetWithNoByte(t, server)
	})
	t.Run("that waits", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := dial(ctx)()
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "has not greeted")
		requireResetWithNoByte(t, b.accept(t, l))
	})
	t.Run("that has gone", func(t *testing.T) {
		require.NoError(t, l.Close())
		require.ErrorIs(t, dial(bounded(t))(), syscall.ECONNREFUSED)
	})
}

// A C server that has greeted would wait for ever.
func TestEmulatedForkModeAsksForNoGreetingThatItCannotFollow(t *testing.T) {
	b := hostsWithTCP(t, only(rconn.TCP), rconn.TCP)
	l := b.listener(t)
	b.client.SetConfig(forkMode)
	b.client.SetMemlockLimit(0)
	requireDialCause(t, fallback.Memlock, failureOf(b.dial(bounded(t), "tcp", l.Addr().String())))

	b.client.SetConfig(only(rconn.TCP))
	first := b.connect(t, l.Addr().String())
	assert.Equal(t, first.LocalAddr().String(), b.accept(t, l).RemoteAddr().String())
}
