package integration

import (
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/rconn"
)

func (n network) endIsABareEOF(t *testing.T) {
	client, server := n.pair(t)
	write(t, server, []byte("b"))
	require.NoError(t, server.Close())
	buffer := make([]byte, 1000)
	count, err := client.Read(buffer)
	require.NoError(t, err, "the last bytes and EOF come from separate calls")
	require.Equal(t, "b", string(buffer[:count]))
	requireEOF(t, client)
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
	blocked := onceBlocked(func() error { return readError(server) })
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

	time.Sleep(300 * time.Millisecond) // longer than Close waits
	requireRead(t, server, noise(64<<10))
	requireEOF(t, server)
	require.NoError(t, server.Close())
}

func (n network) closeWakes(t *testing.T) {
	client, server := n.pair(t)
	reading := onceBlocked(func() error { return readError(client) })
	writing := inBackground(func() error { return writeError(client) })
	require.NoError(t, readError(server))

	n.requireCloseOfAFullConnection(t, client.Close())
	_ = requireOpError(t, reading(), "read", net.ErrClosed)
	_ = requireOpError(t, writing(), "write", net.ErrClosed)
	_ = requireOpError(t, readError(client), "read", net.ErrClosed)
	_ = requireOpError(t, writeError(client), "write", net.ErrClosed)
	_ = requireOpError(t, client.Close(), "close", net.ErrClosed)
	_ = requireOpError(t, client.CloseRead(), "close", net.ErrClosed)
	_ = requireOpError(t, client.CloseWrite(), "close", net.ErrClosed)
	_ = requireOpError(t, client.SetDeadline(time.Now()), "set", net.ErrClosed)
}

func (n network) writingToAClosedPeer(t *testing.T) {
	client, server := n.pair(t)
	require.NoError(t, server.Close())
	requireEOF(t, client)

	write(t, client, []byte("TLS sends its closing alert now"))
	require.NotErrorIs(t, requireOpError(t, writeError(client), "write", syscall.EPIPE), net.ErrClosed)
	require.NoError(t, client.Close())
}

func (n network) lastWordsOutlastAFailedWrite(t *testing.T) {
	client, server := n.pair(t)
	write(t, server, []byte("last words"))
	require.NoError(t, server.Close())

	requireBrokenWrite(t, writeError(client))
	requireRead(t, client, []byte("last words"))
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

func (n network) closeDoesNotWaitForAReader(t *testing.T) {
	client, server := n.pair(t)
	taken := writeUntilTimeout(t, client)
	n.requireCloseOfAFullConnection(t, inBackground(client.Close)())

	// Had Close returned by giving up on the peer, some of this would be lost.
	requireRead(t, server, tooMuch()[:taken])
	requireEOF(t, server)
}

// requireCloseOfAFullConnection lets Close say that bytes are still in the send ring of a bare
// rsocket, where Write takes more than the peer has room for.
func (n network) requireCloseOfAFullConnection(t *testing.T, err error) {
	t.Helper()
	if err != nil && n.bare {
		_ = requireOpError(t, err, "close", syscall.ETIMEDOUT)
		return
	}
	require.NoError(t, err)
}

func (n network) peersCloseWakes(t *testing.T) {
	client, server := n.pair(t)
	reading := onceBlocked(func() error { return readError(client) })
	require.NoError(t, server.Close())
	require.Same(t, io.EOF, reading())

	client, server = n.pair(t)
	writing := inBackground(func() error { return writeError(client) })
	require.NoError(t, readError(server))
	require.NoError(t, server.Close())
	requireBrokenWrite(t, writing())
}

// requireBrokenWrite takes either errno, because on TCP it depends on what the
// writer had heard from its peer by then.
func requireBrokenWrite(t *testing.T, err error) {
	t.Helper()
	cause := syscall.EPIPE
	if errors.Is(err, syscall.ECONNRESET) {
		cause = syscall.ECONNRESET
	}
	assert.NotErrorIs(t, requireOpError(t, err, "write", cause), net.ErrClosed)
}

type drainable interface{ Drain(context.Context) error }

type drainedBehind struct{ wrapper net.Conn }

func (d drainedBehind) Drain(ctx context.Context) error { return rconn.Drain(ctx, d.wrapper) }

func (n network) drainWaitsForThePeer(t *testing.T) {
	client, server := n.pair(t)
	drainer := drainedBehind{struct{ net.Conn }{client}}
	if n.childDials == withPackageNet { // only our own can be found by their addresses
		drainer.wrapper = client
	}
	require.NoError(t, drainer.Drain(bounded(t)), "nothing was written")

	sent := tooMuch()[:writeUntilTimeout(t, client)]
	// On a trunk, Write takes no more than the peer has room for.
	if n.bare || n.transport == rconn.TCP && runtime.GOOS == "linux" {
		// A slow machine can time a Write out while the peer still has room.
		err := drainBriefly(t, drainer)
		for giveUp := bounded(t); err == nil; err = drainBriefly(t, drainer) {
			require.NoError(t, giveUp.Err(), "Drain never waits")
			sent = slices.Concat(sent, tooMuch()[:writeUntilTimeout(t, client)])
		}
		_ = requireOpError(t, err, "drain", context.DeadlineExceeded)
	}

	n.requireCloseOfAFullConnection(t, client.Close())
	draining := inBackground(func() error { return drainer.Drain(t.Context()) })
	requireRead(t, server, sent)
	require.NoError(t, draining())
	requireEOF(t, server)
}

func drainBriefly(t *testing.T, conn drainable) error {
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	return conn.Drain(brief)
}
