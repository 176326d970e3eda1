package integration

import (
	"net"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A bubble that shared the device's goroutines would crash the process.
func TestKernelBubbleFallsBack(t *testing.T) {
	needKernel(t)
	outside := defaultRoCE.listener(t)
	defaultRoCE.connect(t, outside.Addr().String()) // so there is a trunk

	synctest.Test(t, func(t *testing.T) {
		inside, err := listener.Listen("tcp", net.JoinHostPort(testbed.IPv4, "0"))
		require.NoError(t, err)
		require.ErrorContains(t, inside.(*listener.Listener).Reason(), "synctest")
		require.NoError(t, inside.Close())

		conn, err := rconn.Dial("tcp", outside.Addr().String())
		require.NoError(t, err)
		defer conn.Close()
		require.Equal(t, rconn.TCP, rconn.TransportOf(conn))
		assert.Equal(t, fallback.Unsupported, fallback.ReasonOf(conn).Cause)
	})
}
