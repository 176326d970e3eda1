package rconn_test

import (
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func captureStderr(t *testing.T) (written func() string) {
	name, before := filepath.Join(t.TempDir(), "stderr"), os.Stderr
	file, err := os.Create(name)
	require.NoError(t, err)
	os.Stderr = file
	t.Cleanup(func() { os.Stderr, _ = before, file.Close() })
	return func() string {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		return string(text)
	}
}

// takeFallbacks has a listener accept plain TCP connections, and close.
func takeFallbacks(t *testing.T, config listener.Config, count int) {
	l := listen(t, config)
	for range count {
		client, err := net.Dial("tcp", l.Addr().String())
		require.NoError(t, err)
		server, err := l.Accept()
		require.NoError(t, err)
		_, _ = client.Close(), server.Close()
	}
	require.NoError(t, l.Close())
}

func TestEnvironmentTurnsTheLogOn(t *testing.T) {
	stderr := captureStderr(t)
	for _, quiet := range []string{"", "warn"} {
		t.Setenv("RCONN_LOG", quiet)
		takeFallbacks(t, listener.Config{}, 1)
	}
	t.Setenv("RCONN_LOG", "info")
	var own strings.Builder
	takeFallbacks(t, listener.Config{Logger: slog.New(slog.NewTextHandler(&own, nil))}, 5)
	assert.Empty(t, stderr())
	assert.Equal(t, []string{"count=1", "count=4"}, regexp.MustCompile(`count=\d+`).FindAllString(own.String(), -1))

	takeFallbacks(t, listener.Config{}, 1)
	assert.Regexp(t, `level=INFO msg="connection fell back" logger=rconn transport=tcp .* count=1\n`, stderr())
}

func TestWrongLogLevelIsRefused(t *testing.T) {
	t.Setenv("RCONN_LOG", "loud")
	_, err := rconn.Dial("tcp", "127.0.0.1:1")
	require.ErrorContains(t, err, `RCONN_LOG is "loud"`)
	_, err = listener.Listen("tcp", "127.0.0.1:0")
	require.ErrorContains(t, err, `RCONN_LOG is "loud"`)
}
