package integration

import (
	"crypto/tls"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/testutil/testcert"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func tlsConfigs(t testing.TB) (server, client *tls.Config) {
	server, client, err := testcert.New("server.test")
	require.NoError(t, err)
	return server, client
}

func (n network) tlsSession(t *testing.T) {
	serverConfig, clientConfig := tlsConfigs(t)
	dialled, accepted := n.pair(t)
	client, server := tls.Client(dialled, clientConfig), tls.Server(accepted, serverConfig)
	greeting := inBackground(server.Handshake)
	require.NoError(t, client.Handshake())
	require.NoError(t, greeting())
	assert.Equal(t, n.transport, rconn.TransportOf(client))

	require.NoError(t, server.SetReadDeadline(time.Unix(1, 0)))
	require.ErrorIs(t, readError(server), os.ErrDeadlineExceeded)
	require.NoError(t, server.SetReadDeadline(time.Now().Add(patience)))
	write(t, client, noise(50_000))
	requireRead(t, server, noise(50_000))

	// Each end sends an alert as it closes, the second to a peer that has gone.
	write(t, server, []byte("goodbye"))
	require.NoError(t, server.Close())
	requireRead(t, client, []byte("goodbye"))
	require.Same(t, io.EOF, readError(client))
	requireEOF(t, dialled)
	require.NoError(t, client.Close())
}

func (n network) tlsCloseBreaksAHandshake(t *testing.T) {
	_, config := tlsConfigs(t)
	dialled, accepted := n.pair(t)
	client := tls.Client(dialled, config)
	greeting := inBackground(client.Handshake)
	require.NoError(t, readError(accepted)) // it has begun, and gets no answer

	require.NoError(t, client.Close())
	require.ErrorIs(t, greeting(), net.ErrClosed)
}
