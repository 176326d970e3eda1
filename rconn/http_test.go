package rconn_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/testutil/testcert"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func TestHTTPTransport(t *testing.T) {
	serverTLS, clientTLS, err := testcert.New("server.test")
	require.NoError(t, err)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "%s", r.Proto) })
	plain, secure := listen(t, listener.Config{Transports: quicThenTCP}), listen(t, listener.Config{Transports: quicThenTCP})
	go func() { _ = http.Serve(plain, handler) }()
	go func() { _ = (&http.Server{Handler: handler, TLSConfig: serverTLS}).ServeTLS(secure, "", "") }()

	t.Setenv("RCONN_TRANSPORTS", "")
	dialer := rconn.Dialer{Config: rconn.Config{Transports: quicAlone}}
	transports := map[rconn.Transport]*http.Transport{rconn.TCP: rconn.HTTPTransport(), rconn.QUIC: dialer.HTTPTransport()}
	assert.Zero(t, dialer.Timeout)
	dialer.Transports = nil // the transport has a copy

	for want, transport := range transports {
		transport.TLSClientConfig = clientTLS.Clone()
		for url, protocol := range map[string]string{"http://" + plain.Addr().String(): "HTTP/1.1", "https://" + secure.Addr().String(): "HTTP/2.0"} {
			var used rconn.Transport
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
				GotConn: func(info httptrace.GotConnInfo) { used = rconn.TransportOf(info.Conn) },
			})
			request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
			require.NoError(t, err)
			response, err := transport.RoundTrip(request)
			require.NoError(t, err)
			body, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
			assert.Equal(t, protocol, string(body))
			assert.Equal(t, want, used)
		}
		transport.CloseIdleConnections()
	}
}
