package integration

import (
	"bufio"
	"io"
	"log/slog"
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A C program cannot prove the TCP port. These tests show what that means with the default list.

var briefWork = workload{size: 10_000, burst: 2, iterations: 2}

func TestKernelDefaultListenerRefusesCAndLogsTheCure(t *testing.T) {
	needKernel(t)
	log, logged := io.Pipe()
	defer log.Close()
	warnings := slog.New(slog.NewTextHandler(logged, &slog.HandlerOptions{Level: slog.LevelWarn}))
	l := libraryNetwork(testbed.IPv4, rconn.RDMA, rconn.Config{Logger: warnings}).listener(t)

	rstream := briefWork.rstream(t, "-s", testbed.IPv4, "-p", portOf(l.Addr()))
	var line string
	require.NoError(t, inBackground(func() (err error) { line, err = bufio.NewReader(log).ReadString('\n'); return err })())
	assert.Contains(t, line, "reason.cause=peer-unproven")
	assert.Contains(t, line, "RCONN_RSOCKETS=1")
	_ = inBackground(rstream.cmd.Wait)() // its exit status is unreliable
	assert.Contains(t, rstream.stderr.String(), "Connection refused")

	client := defaultRoCE.connect(t, l.Addr().String())
	acceptFrom(t, l, client)
}

func TestKernelRsocketsSettingLetsCIn(t *testing.T) {
	needKernel(t)
	t.Setenv("RCONN_RSOCKETS", "1")
	defaultRoCE.playWithRstream(t, briefWork)
}

func TestKernelDefaultDialerAndACServer(t *testing.T) {
	needKernel(t)
	startServer := func(t *testing.T) (*process, string) {
		rstream, port := briefWork.rstreamServer(t, testbed.IPv4, "-T", "v")
		return rstream, net.JoinHostPort(testbed.IPv4, port)
	}
	requireServed := func(t *testing.T, n network, rstream *process, address string) {
		conn := n.connect(t, address)
		briefWork.requirePlayed(t, conn, true)
		require.NoError(t, conn.Close())
		requireVerified(t, rstream)
	}

	t.Run("whose TCP port refuses", func(t *testing.T) {
		rstream, address := startServer(t)
		_, err := net.Dial("tcp", address)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
		requireServed(t, defaultRoCE, rstream, address)
	})
	t.Run("beside a TCP service", func(t *testing.T) {
		_, address := startServer(t)
		service := packageNet.listenerAt(t, address)
		client := defaultsOn("").patient().connect(t, address)
		requireCause(t, fallback.PeerUnproven, fallback.ReasonOf(client))
		server := acceptFrom(t, service, client)
		write(t, client, farewell)
		requireRead(t, server, farewell)
	})
	t.Run("beside a TCP service, with Rsockets", func(t *testing.T) {
		rstream, address := startServer(t)
		packageNet.listenerAt(t, address)
		requireServed(t, libraryNetwork("", rconn.RDMA, rconn.Config{Rsockets: true}).patient(), rstream, address)
	})
}
