package rconn_test

import (
	"bytes"
	"log/slog"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func causes(chain *fallback.Reason) (list []fallback.Cause) {
	for ; chain != nil; chain = chain.Next {
		list = append(list, chain.Cause)
	}
	return list
}

func TestEveryTransportThatIsPassedOverHasItsReason(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("a *rconn.Conn needs shm")
	}
	l := listen(t, listener.Config{Transports: []rconn.Transport{rconn.SHM}})
	var log bytes.Buffer
	config := rconn.Config{Transports: []rconn.Transport{rconn.TCP, rconn.QUIC, rconn.SHM}, Logger: slog.New(slog.NewTextHandler(&log, nil))}
	before := fallback.Counts()

	conn, err := dial(t, config, l.Addr().String())
	require.NoError(t, err)
	require.Equal(t, rconn.SHM, rconn.TransportOf(conn))
	want := []fallback.Cause{fallback.NoTCP, fallback.NoQUIC}
	assert.Equal(t, want, causes(fallback.ReasonOf(conn)))
	assert.Equal(t, fallback.NoTCP, rconn.MetricsOf(conn).Fallback)
	for _, cause := range want {
		assert.Equal(t, before[cause]+1, fallback.Counts()[cause], cause)
	}
	assert.Regexp(t, "transport=shm .* over TCP .* over QUIC", log.String())

	log.Reset()
	config.Transports = quicThenTCP
	_, err = dial(t, config, l.Addr().String())
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	assert.Contains(t, log.String(), "reason.cause=no-quic", "the error is only TCP's")
}
