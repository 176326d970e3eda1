package netconn_test

import (
	"crypto/tls"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

func TestReasonLivesAsLongAsItsConnection(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	why, before := &fallback.Reason{Cause: fallback.Memlock}, fallback.Counts()[fallback.Memlock]

	conn, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	transport.Options{}.Register(conn, why)
	require.NoError(t, conn.Close())
	runtime.GC()
	assert.Same(t, why, fallback.ReasonOf(tls.Client(conn, nil)))
	assert.Equal(t, before+1, fallback.Counts()[fallback.Memlock])

	assert.Eventually(t, func() bool {
		runtime.GC()
		addresses, entries := netconn.Kept()
		return addresses == 0 && entries == 0
	}, time.Minute, time.Millisecond)
}
