package rconn_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/testutil/testcert"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

var tcpAlone = []rconn.Transport{rconn.TCP}

func certificates(t *testing.T) (server, client *tls.Config) {
	server, client, err := testcert.New("server.test")
	require.NoError(t, err)
	return server, client
}

func with(config *tls.Config, change func(*tls.Config)) *tls.Config {
	config = config.Clone()
	change(config)
	return config
}

func onEachTransport(t *testing.T, test func(*testing.T, rconn.Transport)) {
	for _, transport := range []rconn.Transport{rconn.TCP, rconn.QUIC, rconn.SHM} {
		if transport != rconn.SHM || runtime.GOOS == "linux" {
			t.Run(transport.String(), func(t *testing.T) { test(t, transport) })
		}
	}
}

func TestSuppliedTLSIsStrict(t *testing.T) {
	server, client := certificates(t)
	stranger, strangersClient := certificates(t)
	mutual := with(server, func(c *tls.Config) { c.ClientAuth, c.ClientCAs = tls.RequireAndVerifyClientCert, client.RootCAs })
	showing := func(other *tls.Config) *tls.Config {
		return with(client, func(c *tls.Config) { c.Certificates = other.Certificates })
	}
	chosenLate := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return mutual, nil }}
	errPin := errors.New("not the pinned key")
	pinning := with(client, func(c *tls.Config) { c.VerifyConnection = func(tls.ConnectionState) error { return errPin } })

	for name, c := range map[string]struct {
		server, client *tls.Config
		complaint      string
	}{
		"trusted":               {server, client, ""},
		"mutual":                {mutual, showing(server), ""},
		"chosen for the client": {chosenLate, showing(server), ""},
		"wrong authority":       {server, strangersClient, "unknown authority"},
		"wrong name":            {server, with(client, func(c *tls.Config) { c.ServerName = "" }), "127.0.0.1"},
		"client's own check":    {server, pinning, errPin.Error()},
		"no client certificate": {chosenLate, client, "certificate required"},
		"untrusted client":      {mutual, showing(stranger), "tls: "},
		"TLS that is too old":   {server, &tls.Config{MaxVersion: tls.VersionTLS12}, "needs TLS 1.3"},
	} {
		t.Run(name, func(t *testing.T) {
			onEachTransport(t, func(t *testing.T, transport rconn.Transport) {
				alone := []rconn.Transport{transport}
				l := listen(t, listener.Config{Transports: append(alone, rconn.TCP), TLS: c.server})
				conn, err := dial(t, rconn.Config{Transports: alone, TLS: c.client}, l.Addr().String())
				if c.complaint == "" {
					require.NoError(t, err)
					requireNext(t, l, conn)
					return
				}
				require.ErrorContains(t, err, c.complaint)
				require.NotErrorIs(t, err, net.ErrClosed)
				assert.Equal(t, c.client == pinning, errors.Is(err, errPin))

				_, err = dial(t, rconn.Config{Transports: append(alone, rconn.TCP), TLS: c.client}, l.Addr().String())
				require.ErrorContains(t, err, c.complaint)
			})
		})
	}
}

func TestQUICWithTLSAtOneEnd(t *testing.T) {
	server, client := certificates(t)
	try := func(server, client *tls.Config) error {
		l := listen(t, listener.Config{Transports: quicAlone, TLS: server})
		_, err := dial(t, rconn.Config{Transports: quicAlone, TLS: client}, l.Addr().String())
		return err
	}
	require.NoError(t, try(server, nil))
	require.ErrorContains(t, try(nil, client), "certificate")
	require.ErrorContains(t, try(with(server, func(c *tls.Config) { c.ClientAuth = tls.RequireAnyClientCert }), nil), "certificate required")
}

func TestAcceptGivesOnlyPeersThatHavePassed(t *testing.T) {
	server, client := certificates(t)
	l := listen(t, listener.Config{Transports: tcpAlone, TLS: server})
	_, err := dial(t, rconn.Config{Transports: tcpAlone}, l.Addr().String()) // and says nothing
	require.NoError(t, err)
	plain, err := dial(t, rconn.Config{Transports: tcpAlone}, l.Addr().String())
	require.NoError(t, err)
	_, err = io.WriteString(plain, "GET / HTTP/1.0\r\n\r\n")
	require.NoError(t, err)
	answer, _ := io.ReadAll(plain)
	require.Empty(t, answer)

	foreign, err := tls.Dial("tcp", l.Addr().String(), with(client, func(c *tls.Config) { c.NextProtos = []string{"h2"} }))
	require.NoError(t, err)
	defer foreign.Close()
	accepted := requireNext(t, l, foreign)
	_, err = io.WriteString(accepted, "hello")
	require.NoError(t, errors.Join(err, accepted.Close()))
	answer, err = io.ReadAll(foreign)
	require.NoError(t, err)
	assert.Equal(t, "hello", string(answer))
}

// relay passes one connection on. It ends that to the client when the server has sent
// everything, as by a forged FIN if told to, and then says what it has seen.
func relay(t *testing.T, to net.Addr, forgeEOF <-chan struct{}) (address string, seen <-chan []byte) {
	l := listen(t, listener.Config{Transports: tcpAlone})
	result := make(chan []byte, 1)
	go func() {
		var log bytes.Buffer
		defer func() { result <- log.Bytes() }()
		client, err := l.Accept()
		if !assert.NoError(t, err) {
			return
		}
		defer client.Close()
		server, err := net.Dial("tcp", to.String())
		if !assert.NoError(t, err) {
			return
		}
		go func() { _, _ = io.Copy(server, client) }()
		go func() { <-forgeEOF; _ = server.Close() }()
		_, _ = io.Copy(io.MultiWriter(client, &log), server)
	}()
	return l.Addr().String(), result
}

func TestFallbackIsNeitherInTheClearNorCutShortUnnoticed(t *testing.T) {
	const secret = "nobody on the path may read this"
	server, client := certificates(t)
	l := listen(t, listener.Config{Transports: quicThenTCP, TLS: server})
	forgeEOF := make(chan struct{})
	address, seen := relay(t, l.Addr(), forgeEOF) // which has no UDP port

	conn, err := dial(t, rconn.Config{Transports: quicThenTCP, TLS: client}, address)
	require.NoError(t, err)
	require.Equal(t, rconn.TCP, rconn.TransportOf(conn))
	accepted, err := l.Accept()
	require.NoError(t, err)
	defer accepted.Close()
	_, err = io.WriteString(accepted, secret)
	require.NoError(t, err)
	heard := make([]byte, len(secret))
	_, err = io.ReadFull(conn, heard)
	require.NoError(t, err)
	assert.Equal(t, secret, string(heard))

	close(forgeEOF)
	_, err = conn.Read(heard)
	require.ErrorIs(t, err, syscall.ECONNRESET)
	assert.NotContains(t, string(<-seen), secret)
}

func TestHandshakeObeysTheDialsTimeout(t *testing.T) {
	_, client := certificates(t)
	mute := listen(t, listener.Config{Transports: tcpAlone})
	dialer := rconn.Dialer{Config: rconn.Config{Transports: tcpAlone, TLS: client}, Timeout: 100 * time.Millisecond}
	_, err := dialer.Dial("tcp", mute.Addr().String())
	timeout, _ := errors.AsType[net.Error](err)
	require.True(t, timeout != nil && timeout.Timeout(), err)
}

func get(t *testing.T, transport *http.Transport, url string) (string, error) {
	defer transport.CloseIdleConnections()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func TestHTTPOverTheDiallersTLS(t *testing.T) {
	server, client := certificates(t)
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	config := listener.Config{Transports: tcpAlone, TLS: server}
	ours, withOwnTLS := listen(t, config), listen(t, config)
	go func() { _ = http.Serve(ours, handler) }()
	go func() { _ = (&http.Server{Handler: handler, TLSConfig: server.Clone()}).ServeTLS(withOwnTLS, "", "") }()
	foreign := httptest.NewUnstartedServer(handler)
	foreign.TLS, foreign.EnableHTTP2 = server, true
	foreign.StartTLS()
	defer foreign.Close()

	dialer := rconn.Dialer{Config: rconn.Config{Transports: tcpAlone, TLS: client}}
	for _, url := range []string{
		"http://" + ours.Addr().String(), "http://" + foreign.Listener.Addr().String(), "https://" + withOwnTLS.Addr().String(),
	} {
		transport := dialer.HTTPTransport()
		transport.TLSClientConfig = client.Clone()
		body, err := get(t, transport, url)
		require.NoError(t, err, url)
		assert.Equal(t, "hello", body)
	}
}

func TestNothingGoesRoundTLS(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("a *rconn.Conn needs shm")
	}
	serverTLS, clientTLS := certificates(t)
	shm := []rconn.Transport{rconn.SHM}
	l := listen(t, listener.Config{Transports: shm, TLS: serverTLS})
	dialled, err := dial(t, rconn.Config{Transports: shm, TLS: clientTLS}, l.Addr().String())
	require.NoError(t, err)
	client, server := dialled.(*rconn.Conn), requireNext(t, l, dialled).(*rconn.Conn)

	_, err = client.Map(0, 1)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "TLS")
	_, err = client.WriteAt([]byte{1}, 0)
	require.ErrorIs(t, err, errors.ErrUnsupported)

	// A byte that went round TLS at one end would break it at the other.
	long := strings.Repeat("long", 10_000)
	_, buffers := client.WriteBuffers([]byte("one"), nil, []byte("two"))
	_, large := client.WriteBuffers([]byte(long), []byte("three"))
	_, inPlace := client.WriteInPlace(10, func(buffer []byte) int { return copy(buffer, "four") })
	_, from := client.ReadFrom(io.LimitReader(strings.NewReader("five"), 4))
	require.NoError(t, errors.Join(buffers, large, inPlace, from))
	_, err = client.WriteInPlace(10, func([]byte) int { return 11 })
	require.ErrorContains(t, err, "a count of 11")
	require.NoError(t, client.CloseWrite())

	consumed, err := server.ReadInPlace(func(arrived []byte) int {
		assert.Equal(t, "onetwo", string(arrived))
		_, err := server.Read(make([]byte, 1))
		require.ErrorContains(t, err, "lent")
		return len("one")
	})
	require.NoError(t, err)
	require.Equal(t, len("one"), consumed)
	_, err = server.ReadInPlace(func([]byte) int { return -1 })
	require.ErrorContains(t, err, "a count of -1")
	var rest strings.Builder
	_, err = server.WriteTo(&rest)
	require.NoError(t, err)
	assert.Equal(t, "two"+long+"threefourfive", rest.String())
}
