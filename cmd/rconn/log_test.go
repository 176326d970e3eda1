package main

import (
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/transport"
)

func TestMovesAreReported(t *testing.T) {
	for json, want := range map[bool]string{
		false: `^connections with 192.0.2.1:7 have moved to tcp: .*stalled.*\nconnections with 192.0.2.1:7 are back on rdma\n$`,
		true:  `^{"event":"failover","address":"192.0.2.1:7","reason":{"cause":"path-failed".*\n{"event":"failback","address":"192.0.2.1:7"}\n$`,
	} {
		var out strings.Builder
		library := transport.Options{Logger: slog.New(libraryLog{reports: &printer{json: json, out: &out}})}
		peer := netip.MustParseAddrPort("192.0.2.1:7")
		library.RecordMove(peer, &fallback.Reason{Cause: fallback.PathFailed, Err: errors.New("stalled")})
		library.RecordMove(peer, nil)
		assert.Regexp(t, want, out.String())
	}
}

func TestEnvironmentTurnsTheLogOn(t *testing.T) {
	t.Setenv("RCONN_LOG", "info")
	log, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	require.NoError(t, err)
	defer log.Close()
	defer func(usual *os.File) { os.Stderr = usual }(os.Stderr)
	os.Stderr = log

	result, _, _ := execute(t, "nc", "-z", "-transports", "shm,tcp", listenTCP(t).Addr().String())
	assert.Equal(t, statusOK, result)
	text, err := os.ReadFile(log.Name())
	require.NoError(t, err)
	assert.Contains(t, string(text), "connection fell back")
}
