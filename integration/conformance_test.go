package integration

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"
)

func TestConformance(t *testing.T) {
	t.Run("package net", packageNet.conform)
	t.Run("TCP fallback", tcpFallback.conform)
}

func TestKernelConformance(t *testing.T) {
	needKernel(t)
	t.Run("IPv4", softRoCE.conform)
	t.Run("IPv6", softRoCEIPv6.conform)
}

// conform checks what programs assume of TCP.
func (n network) conform(t *testing.T) {
	t.Run("nettest", func(t *testing.T) { nettest.TestConn(t, n.makePipe) })

	t.Run("a timeout loses nothing", n.timeoutLosesNothing)
	t.Run("a timed-out Write counts exactly", n.timedOutWriteCountsExactly)
	t.Run("Writes do not interleave", n.writesDoNotInterleave)
	t.Run("empty calls", n.emptyCalls)
	t.Run("both ends write first", n.bothEndsWriteFirst)
	t.Run("half-close", n.halfClose)
	t.Run("CloseRead", n.closeRead)
	t.Run("Close delivers", n.closeDelivers)
	t.Run("Close wakes", n.closeWakes)
	t.Run("writing to a closed peer", n.writingToAClosedPeer)
	t.Run("unread data resets", n.unreadDataResets)

	t.Run("addresses", n.addresses)
	t.Run("the server speaks first", n.serverSpeaksFirst)
	t.Run("closing the listener", n.closingTheListener)
	t.Run("Accept deadline", n.acceptDeadline)
	t.Run("dial errors", n.dialErrors)
	t.Run("port in use", n.portInUse)
}

// requireOpError checks the shape of an error, on which net/http depends.
func requireOpError(t *testing.T, err error, op string, cause error) *net.OpError {
	t.Helper()
	require.ErrorIs(t, err, cause)
	var opError *net.OpError
	require.ErrorAs(t, err, &opError)
	require.Same(t, err, opError, "it must not be wrapped")
	require.Equal(t, op, opError.Op)
	return opError
}

func write(t testing.TB, conn net.Conn, data []byte) {
	t.Helper()
	_, err := conn.Write(data)
	require.NoError(t, err)
}

func requireRead(t testing.TB, conn net.Conn, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(conn, got)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "%d bytes arrived changed", len(want))
}

func requireEOF(t testing.TB, conn net.Conn) {
	t.Helper()
	for range 2 {
		n, err := conn.Read(make([]byte, 1))
		require.Same(t, io.EOF, err)
		require.Zero(t, n)
	}
}

func readError(conn net.Conn) error {
	_, err := conn.Read(make([]byte, 1))
	return err
}

// writeError writes until that fails.
func writeError(conn net.Conn) (err error) {
	for block := make([]byte, 64<<10); err == nil; {
		_, err = conn.Write(block)
	}
	return err
}

func (n network) timeoutLosesNothing(t *testing.T) {
	client, server := n.pair(t)
	blocked := inBackground(func() error { return readError(server) })
	require.NoError(t, server.SetReadDeadline(time.Unix(1, 0)))
	timeout := requireOpError(t, blocked(), "read", os.ErrDeadlineExceeded)
	assert.True(t, timeout.Timeout())
	assert.True(t, timeout.Temporary(), "TLS would take the timeout for fatal")

	write(t, server, []byte("the other direction is unaffected"))
	write(t, client, []byte("kept"))
	require.ErrorIs(t, readError(server), os.ErrDeadlineExceeded)
	require.NoError(t, server.SetReadDeadline(time.Now().Add(patience)))
	requireRead(t, server, []byte("kept"))
}

func (n network) timedOutWriteCountsExactly(t *testing.T) {
	client, server := n.pair(t)
	data := noise(32 << 20) // more than anything buffers
	require.NoError(t, client.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
	taken, err := client.Write(data)
	_ = requireOpError(t, err, "write", os.ErrDeadlineExceeded)

	sent := data[:taken+100_000]
	require.NoError(t, client.SetWriteDeadline(time.Now().Add(patience)))
	resumed := inBackground(func() error {
		_, err := client.Write(sent[taken:])
		return errors.Join(err, client.CloseWrite())
	})
	requireRead(t, server, sent)
	requireEOF(t, server)
	require.NoError(t, resumed())
}

func (n network) writesDoNotInterleave(t *testing.T) {
	const writers, size = 4, 300_000
	client, server := n.pair(t)
	var writing sync.WaitGroup
	defer writing.Wait()
	for tag := range byte(writers) {
		writing.Go(func() {
			_, err := client.Write(bytes.Repeat([]byte{tag}, size))
			assert.NoError(t, err)
		})
	}
	block := make([]byte, size)
	for range writers {
		_, err := io.ReadFull(server, block)
		require.NoError(t, err)
		assert.Equal(t, size, bytes.Count(block, block[:1]))
	}
}

func (n network) emptyCalls(t *testing.T) {
	client, server := n.pair(t)
	count, err := server.Read(nil)
	require.NoError(t, err)
	require.Zero(t, count)

	write(t, client, nil)
	write(t, client, []byte("not EOF"))
	requireRead(t, server, []byte("not EOF"))
}

func (n network) bothEndsWriteFirst(t *testing.T) {
	client, server := n.pair(t)
	data := noise(64 << 10)
	write(t, client, data)
	write(t, server, data)
	requireRead(t, client, data)
	requireRead(t, server, data)
}

func (n network) halfClose(t *testing.T) {
	client, server := n.pair(t)
	write(t, client, noise(50_000))
	require.NoError(t, client.CloseWrite())
	_ = requireOpError(t, writeError(client), "write", syscall.EPIPE)

	requireRead(t, server, noise(50_000))
	requireEOF(t, server)
	write(t, server, []byte("answer"))
	require.NoError(t, server.Close())
	requireRead(t, client, []byte("answer"))
	requireEOF(t, client)
}

func (n network) closeRead(t *testing.T) {
	client, server := n.pair(t)
	blocked := inBackground(func() error { return readError(server) })
	require.NoError(t, server.CloseRead())
	require.Same(t, io.EOF, blocked())
	write(t, server, []byte("still open"))
	requireRead(t, client, []byte("still open"))
}

func (n network) closeDelivers(t *testing.T) {
	client, server := n.pair(t)
	write(t, client, noise(64<<10))
	require.NoError(t, client.SetWriteDeadline(time.Unix(1, 0))) // as TLS does
	require.NoError(t, client.Close())

	requireRead(t, server, noise(64<<10))
	requireEOF(t, server)
	require.NoError(t, server.Close())
}

func (n network) closeWakes(t *testing.T) {
	client, server := n.pair(t)
	reading := inBackground(func() error { return readError(client) })
	writing := inBackground(func() error { return writeError(client) })
	require.NoError(t, readError(server))

	require.NoError(t, client.Close())
	_ = requireOpError(t, reading(), "read", net.ErrClosed)
	_ = requireOpError(t, writing(), "write", net.ErrClosed)
	_ = requireOpError(t, client.Close(), "close", net.ErrClosed)
	_ = requireOpError(t, client.CloseWrite(), "close", net.ErrClosed)
	_ = requireOpError(t, client.SetDeadline(time.Now()), "set", net.ErrClosed)
}

func (n network) writingToAClosedPeer(t *testing.T) {
	client, server := n.pair(t)
	require.NoError(t, server.Close())
	requireEOF(t, client)

	write(t, client, []byte("TLS sends its closing alert now"))
	_ = requireOpError(t, writeError(client), "write", syscall.EPIPE)
	require.NoError(t, client.Close())
}

func (n network) unreadDataResets(t *testing.T) {
	client, server := n.pair(t)
	write(t, client, []byte("ab"))
	requireRead(t, server, []byte("a"))
	require.NoError(t, server.Close())

	reset := requireOpError(t, readError(client), "read", syscall.ECONNRESET)
	assert.False(t, reset.Temporary())
	assert.NotErrorIs(t, reset, net.ErrClosed)
}
