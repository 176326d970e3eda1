package fallback

import (
	"crypto/tls"
	"errors"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReasonLivesAsLongAsItsConnection(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	why, before := &Reason{Cause: Memlock}, Counts()[Memlock]

	conn, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	Record(conn, why, nil)
	require.NoError(t, conn.Close())
	runtime.GC()
	assert.Same(t, why, ReasonOf(tls.Client(conn, nil)))
	assert.Equal(t, before+1, Counts()[Memlock])

	assert.Eventually(t, func() bool {
		runtime.GC()
		record.Lock()
		defer record.Unlock()
		return len(record.reasons) == 0
	}, time.Minute, time.Millisecond)
}

func TestReasonText(t *testing.T) {
	detail := errors.New("detail")
	reason := &Reason{Cause: NoDevice, Err: detail}
	require.EqualError(t, reason, "this host has no RDMA device (detail)")
	require.ErrorIs(t, reason, detail)
	assert.Contains(t, reason.Cause.Advice(), "rdma link add")
	assert.EqualError(t, &Reason{Cause: "from-a-later-release"}, "from-a-later-release")
}
