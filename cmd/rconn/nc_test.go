package main

import (
	"bufio"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func hostAndPort(t *testing.T, address string) (host, port string) {
	host, port, err := net.SplitHostPort(address)
	require.NoError(t, err)
	return host, port
}

func TestNcReadsAddressesAsNetcatDoes(t *testing.T) {
	for _, c := range []struct {
		nc         netcat
		args, want string
	}{
		{netcat{}, "192.0.2.1:7000", "192.0.2.1:7000"},
		{netcat{}, ":7000", ":7000"},
		{netcat{}, "server 7000", "server:7000"},
		{netcat{}, "server https", "server:https"},
		{netcat{numeric: true}, "fe80::1%eth0 7000", "[fe80::1%eth0]:7000"},
		{netcat{}, "[::1] 7000", "[::1]:7000"},
		{netcat{}, "[::1]:7000", "[::1]:7000"},
		{netcat{listen: true}, "7000", ":7000"},
		{netcat{listen: true}, "http", ":http"},
		{netcat{listen: true}, ":: 0", "[::]:0"},
		{netcat{listen: true, port: "7000"}, "", ":7000"},
		{netcat{listen: true, port: "7000"}, "::1", "[::1]:7000"},
		{netcat{scan: true}, "a 22-20 ssh 65534-65535", "a:20 a:21 a:22 a:ssh a:65534 a:65535"},
		{netcat{scan: true}, "a:1-2", "a:1 a:2"},
	} {
		got, err := c.nc.addresses(strings.Fields(c.args))
		require.NoError(t, err, c.args)
		assert.Equal(t, strings.Fields(c.want), got)
	}
}

func TestNcTalksToNcInNetcatsWords(t *testing.T) {
	server := start(t, "nc", "-json", "-lvnp0", "127.0.0.1")
	host, port := hostAndPort(t, next[listening](t, server.stderr).Address)
	client := start(t, "nc", "-N", "-w60", host, port)
	say(t, client.stdin, "hello")
	hear(t, server.stdout, "hello")
	require.NoError(t, client.stdin.Close())
	require.NoError(t, server.stdin.Close())
	assert.Equal(t, []status{statusOK, statusOK}, []status{<-client.result, <-server.result})
}

func TestNcScans(t *testing.T) {
	l := listenTCP(t)
	host, open := hostAndPort(t, l.Addr().String())
	// A connection's own port is taken, and nobody listens on it.
	_, closed := hostAndPort(t, dialTCP(t, listenTCP(t).Addr().String()).LocalAddr().String())

	for port, want := range map[string]status{open: statusOK, closed: statusFailed} {
		result, stdout, stderr := execute(t, "nc", "-z", host, port)
		assert.Equal(t, want, result)
		assert.Empty(t, stdout+stderr)
	}
	requireEnd(t, acceptTCP(t, l), io.EOF)

	result, _, stderr := execute(t, "nc", "-zvw60", host, open, closed)
	assert.Equal(t, statusOK, result)
	assert.Regexp(t, `^connected to .*:`+open+` over tcp.*\n.*:`+closed+`: .*refused.*\n$`, stderr)

	_, _, stderr = execute(t, "nc", "-json", "-z", host, closed)
	assert.Equal(t, net.JoinHostPort(host, closed), next[dialFailed](t, bufio.NewReader(strings.NewReader(stderr))).Address)
}

func TestIdleNcEndsInGoodOrder(t *testing.T) {
	l := listenTCP(t)
	nc := start(t, "nc", "-transports", "tcp", "-timeout", "1m", "-w", "0.05", l.Addr().String())
	requireEnd(t, acceptTCP(t, l), io.EOF)
	assert.Equal(t, statusOK, <-nc.result)
}

func TestIdleNcFailsIfThePeerTakesNoMore(t *testing.T) {
	l := listenTCP(t)
	var stderr strings.Builder
	args := []string{"nc", "-transports", "tcp", "-timeout", "1m", "-w", "300ms", l.Addr().String()}
	assert.Equal(t, statusFailed, run(t.Context(), args, endless{}, io.Discard, &stderr))
	assert.Contains(t, stderr.String(), "idle for 300ms")
	_, err := io.Copy(io.Discard, acceptTCP(t, l))
	assert.ErrorIs(t, err, syscall.ECONNRESET)
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }
