package listener_test

import (
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/transport/rdma"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// RDMA is emulated, and each time that it starts or stops listening we try the real TCP port.
func TestTCPAnswersOnlyWhileRDMADoes(t *testing.T) {
	fabric := emulator.NewFabric()
	defer fabric.Close()
	kernel, err := fabric.AddHost(mlx5.New(), netip.MustParseAddr("192.0.2.1"))
	require.NoError(t, err)
	host := &rdma.Host{Verbs: verbs.Host(uverbs.NewHost(kernel))}
	defer host.Shutdown()

	free, err := net.Listen("tcp", ":0")
	require.NoError(t, err)
	_, port, _ := net.SplitHostPort(free.Addr().String())
	require.NoError(t, free.Close())

	var starts, stops atomic.Int32
	kernel.InterceptCM(func(cmd uverbs.CMCommand) error {
		switch cmd { //nolint:exhaustive // the rest change nothing for a dialler
		case uverbs.CMListen:
			starts.Add(1)
			_, err := net.Listen("tcp", "127.0.0.1:"+port)
			assert.ErrorIs(t, err, syscall.EADDRINUSE, "the port is not held") //nolint:testifylint // not the test's goroutine
		case uverbs.CMDestroyID:
			stops.Add(1)
		default:
			return nil
		}
		_, err := net.Dial("tcp", "127.0.0.1:"+port)
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)
		return nil
	})
	config := listener.Config{Transports: []rconn.Transport{rconn.RDMA, rconn.TCP}}
	l, err := config.Listen(rdma.WithHost(t.Context(), host), "tcp", ":"+port)
	require.NoError(t, err)
	require.Nil(t, l.(*listener.Listener).Reason())
	assert.Equal(t, free.Addr(), l.Addr())
	conn, err := net.Dial("tcp", "127.0.0.1:"+port)
	require.NoError(t, err)
	require.NoError(t, errors.Join(conn.Close(), l.Close()))
	assert.NotZero(t, starts.Load())
	assert.NotZero(t, stops.Load())
}
