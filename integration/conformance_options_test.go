package integration

import (
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func optionsOf(t *testing.T, conn net.Conn) netconn.Options {
	require.Implements(t, (*netconn.Options)(nil), conn)
	return conn.(netconn.Options)
}

func (n network) hasASocketsOptions(t *testing.T) {
	client, server := n.pair(t)
	_, isSocket := client.(*net.TCPConn)
	require.Equal(t, n.isSocket() && !n.emulatedTCP, isSocket)
	o := optionsOf(t, client)
	setAll := func() []error {
		return []error{
			o.SetLinger(-1), o.SetNoDelay(false), o.SetKeepAlive(false), o.SetKeepAlivePeriod(time.Minute), o.SetKeepAlive(true),
			o.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Interval: -1, Count: 3}), o.SetReadBuffer(1 << 17), o.SetWriteBuffer(1 << 17),
		}
	}
	for _, err := range setAll() {
		require.NoError(t, err)
	}
	burst(t, client, server, 300<<10)
	burst(t, server, client, 300<<10)
	require.NoError(t, client.Close())
	for _, err := range setAll() {
		_ = requireOpError(t, err, "set", net.ErrClosed)
	}
}

func (n network) noLingerResets(t *testing.T) {
	client, server := n.pair(t)
	require.NoError(t, optionsOf(t, client).SetLinger(0))
	require.NoError(t, client.Close())
	_ = requireOpError(t, readError(server), "read", syscall.ECONNRESET)
	require.ErrorIs(t, client.Close(), net.ErrClosed)
}

func (n network) lingerDelivers(t *testing.T) {
	client, server := n.pair(t)
	require.NoError(t, optionsOf(t, client).SetLinger(int(patience.Seconds())))
	write(t, client, noise(50_000))
	closing := inBackground(client.Close)
	requireRead(t, server, noise(50_000))
	requireEOF(t, server)
	require.NoError(t, closing())
}

func (n network) readBufferGrows(t *testing.T) {
	client, server := n.pair(t)
	const asked = 2 << 20
	require.NoError(t, optionsOf(t, client).SetReadBuffer(asked))
	if n.transport == rconn.TCP { // the kernel has a cap of its own
		burst(t, server, client, asked)
		return
	}
	data := noise(asked / 2)
	write(t, server, data)
	got, err := io.ReadAll(io.LimitReader(client, int64(len(data))))
	require.NoError(t, err)
	require.Equal(t, data, got)
}
