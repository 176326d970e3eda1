package integration

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (n network) serverSpeaksFirst(t *testing.T) {
	client, server := n.pair(t)
	write(t, server, []byte("220 ready"))
	requireRead(t, client, []byte("220 ready"))
}

func (n network) clientsQueueBeforeAccept(t *testing.T) {
	const clients = 4
	l := n.listener(t)
	silent := n.connect(t, l.Addr().String())
	sent := map[string][]byte{silent.LocalAddr().String(): nil}
	for i := range clients {
		client, data := n.connect(t, l.Addr().String()), noise(64<<10-i)
		write(t, client, data)
		sent[client.LocalAddr().String()] = data
	}
	for range clients + 1 {
		server := n.accept(t, l)
		from := server.RemoteAddr().String()
		require.Contains(t, sent, from, "one dial, one connection")
		requireRead(t, server, sent[from])
		delete(sent, from)
	}
}

// An error from Accept would end most servers.
func (n network) acceptOutlastsQuitters(t *testing.T) {
	l := n.listener(t)
	for _, limit := range []time.Duration{50 * time.Microsecond, 300 * time.Microsecond, 2 * time.Millisecond, 10 * time.Millisecond, patience} {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		if conn, err := n.dial(ctx, "tcp", l.Addr().String()); err == nil {
			require.NoError(t, conn.Close())
		} else {
			require.True(t, os.IsTimeout(err), err)
		}
		cancel()
	}

	client := n.connect(t, l.Addr().String())
	write(t, client, []byte("!"))
	for { // those that gave up have sent nothing
		setAcceptDeadline(t, l, patience)
		server, err := l.Accept()
		require.NoError(t, err)
		t.Cleanup(func() { _ = server.Close() })
		if server.RemoteAddr().String() == client.LocalAddr().String() && inBackground(func() error { return readError(server) })() == nil {
			return
		}
	}
}

func (n network) contextsBoundOnlyTheCall(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	l, err := n.listen(ctx, "tcp", net.JoinHostPort(n.host, "0"))
	require.NoError(t, err)
	defer l.Close()
	conn, err := n.dial(ctx, "tcp", l.Addr().String())
	client := n.adopt(t, conn, err)
	cancel()

	server := n.accept(t, l)
	write(t, client, []byte("still open"))
	requireRead(t, server, []byte("still open"))
	n.connect(t, l.Addr().String())
}

func (n network) closeWakesAccept(t *testing.T) {
	l := n.listener(t)
	accept := func() error { _, err := l.Accept(); return err }
	accepting := onceBlocked(accept)
	require.NoError(t, l.Close())
	_ = requireOpError(t, accepting(), "accept", net.ErrClosed)
	_ = requireOpError(t, accept(), "accept", net.ErrClosed)
	_ = requireOpError(t, l.Close(), "close", net.ErrClosed)
}

func (n network) closingTheListener(t *testing.T) {
	l := n.listener(t)
	client := n.connect(t, l.Addr().String())
	server := n.accept(t, l)
	queued := n.connect(t, l.Addr().String())

	require.NoError(t, l.Close())
	// Rsockets has no reset, so a bare one gets EOF unless it was still in its handshake.
	if err := readError(queued); !n.bare || !errors.Is(err, io.EOF) {
		require.ErrorIs(t, err, syscall.ECONNRESET)
	}

	write(t, client, []byte("spared"))
	requireRead(t, server, []byte("spared"))
}

func (n network) acceptDeadline(t *testing.T) {
	l := n.listener(t)
	blocked := onceBlocked(func() error { _, err := l.Accept(); return err })
	setAcceptDeadline(t, l, time.Millisecond)
	assert.True(t, requireOpError(t, blocked(), "accept", os.ErrDeadlineExceeded).Timeout())

	n.connect(t, l.Addr().String())
	n.accept(t, l)
}

func (n network) dialErrors(t *testing.T) {
	l := n.listener(t)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := n.dial(cancelled, "tcp", l.Addr().String())
	_ = requireOpError(t, err, "dial", context.Canceled)

	expired, cancel := context.WithDeadline(t.Context(), time.Unix(1, 0))
	defer cancel()
	_, err = n.dial(expired, "tcp", l.Addr().String())
	assert.True(t, requireOpError(t, err, "dial", context.DeadlineExceeded).Timeout())

	_, err = n.dial(bounded(t), "carrier-pigeon", l.Addr().String())
	_ = requireOpError(t, err, "dial", net.UnknownNetworkError("carrier-pigeon"))

	require.NoError(t, l.Close())
	_, err = n.dial(bounded(t), "tcp", l.Addr().String())
	_ = requireOpError(t, err, "dial", syscall.ECONNREFUSED)

	_, err = n.dial(bounded(t), "tcp", "no-port")
	var malformed *net.AddrError
	require.ErrorAs(t, err, &malformed)
}

func (n network) portInUse(t *testing.T) {
	l := n.listener(t)
	_, err := n.listen(bounded(t), "tcp", l.Addr().String())
	_ = requireOpError(t, err, "listen", syscall.EADDRINUSE)

	require.NoError(t, l.Close())
	again, err := n.listen(bounded(t), "tcp", l.Addr().String())
	require.NoError(t, err)
	require.NoError(t, again.Close())
}
