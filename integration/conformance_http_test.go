package integration

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/rconn"
)

// A dialect is a version of HTTP, with or without TLS.
type dialect struct {
	major  int
	secure bool
}

var plainHTTP = dialect{major: 1}

// A site is a running HTTP server, and a client for it.
type site struct {
	address, url string
	server       *http.Server
	served       func() error
	client       *http.Client
	// What the client has done with connections.
	dials, closes atomic.Int32
}

type countedConn struct {
	halfCloser
	closes *atomic.Int32
}

func (c *countedConn) Close() error {
	c.closes.Add(1)
	return c.halfCloser.Close()
}

func (n network) newSite(t *testing.T, d dialect, handler http.HandlerFunc) *site {
	var protocols http.Protocols
	protocols.SetHTTP1(d.major == 1)
	protocols.SetHTTP2(d.major == 2 && d.secure)
	protocols.SetUnencryptedHTTP2(d.major == 2 && !d.secure)

	l := n.listener(t)
	s := &site{address: l.Addr().String(), url: "http://" + l.Addr().String()}
	s.server = &http.Server{Handler: handler, Protocols: &protocols, ReadHeaderTimeout: patience}
	transport := rconn.HTTPTransport()
	transport.Proxy, transport.Protocols = nil, &protocols
	transport.TLSHandshakeTimeout = patience
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := n.dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		s.dials.Add(1)
		return &countedConn{conn.(halfCloser), &s.closes}, nil
	}
	s.client = &http.Client{Transport: transport, Timeout: patience}

	serve := s.server.Serve
	if d.secure {
		s.url = "https://" + s.address
		s.server.TLSConfig, transport.TLSClientConfig = tlsConfigs(t)
		serve = func(l net.Listener) error { return s.server.ServeTLS(l, "", "") }
	}
	s.served = sync.OnceValue(inBackground(func() error { return serve(l) }))
	t.Cleanup(func() {
		transport.CloseIdleConnections()
		assert.NoError(t, s.server.Close())
		assert.ErrorIs(t, s.served(), http.ErrServerClosed)
	})
	return s
}

// expect makes a request, and compares the body of the response.
func (s *site) expect(request *http.Request, want []byte) error {
	response, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	got, err := io.ReadAll(response.Body)
	if err == nil && !bytes.Equal(want, got) {
		return fmt.Errorf("%s: got %d bytes, %.60q, for %d, %.60q", response.Status, len(got), got, len(want), want)
	}
	return err
}

// post returns a request for a path, which the test's end cancels.
func (s *site) post(t *testing.T, path string, body io.Reader) *http.Request {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.url+path, body)
	require.NoError(t, err)
	return request
}

func echoBody(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // the client checks what comes back
	_, _ = w.Write(body)
}

// session takes one server through reuse, concurrency and a graceful shutdown.
func (d dialect) session(n network, t *testing.T) {
	held, release := make(chan struct{}), make(chan struct{})
	s := n.newSite(t, d, func(w http.ResponseWriter, r *http.Request) {
		spoken := dialect{r.ProtoMajor, r.TLS != nil}
		assert.Equal(t, d, spoken)
		if r.URL.Path == "/held" {
			close(held)
			select {
			case <-release:
			case <-t.Context().Done():
			}
		}
		echoBody(w, r)
	})
	echo := func(path string, size int) func() error {
		request := s.post(t, path, bytes.NewReader(noise(size)))
		return inBackground(func() error { return s.expect(request, noise(size)) })
	}

	sizes := []int{0, 1, 200, 5000, 70_000, 0}
	for _, size := range sizes {
		require.NoError(t, echo("/", size)())
	}
	// Not 1: net/http drops a connection if its own goroutine is 50 ms late.
	assert.Less(t, int(s.dials.Load()), len(sizes), "no connection was used again")

	for _, done := range []func() error{echo("/", 300_000), echo("/", 100_000), echo("/", 10)} {
		require.NoError(t, done())
	}

	// Shutdown gives 5 s to a connection that was dialled and then not needed.
	s.client.CloseIdleConnections()
	last := echo("/held", 100_000)
	await(t, held)
	shutdown := inBackground(func() error { return s.server.Shutdown(t.Context()) })
	require.ErrorIs(t, s.served(), http.ErrServerClosed)
	close(release)
	require.NoError(t, last())
	require.NoError(t, shutdown())
}

// Files go through io.ReaderFrom, if the connection has it.
func (n network) httpFiles(t *testing.T) {
	content, path := noise(200_000), filepath.Join(t.TempDir(), "file.bin")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	s := n.newSite(t, plainHTTP, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/upload" {
			echoBody(w, r)
			return
		}
		http.ServeFile(w, r, path)
	})
	require.NoError(t, s.expect(s.post(t, "/", nil), content))

	part := s.post(t, "/", nil)
	part.Header.Set("Range", "bytes=1000-100999")
	require.NoError(t, s.expect(part, content[1000:101_000]))

	file, err := os.Open(path)
	require.NoError(t, err)
	upload := s.post(t, "/upload", file) // the client closes it
	upload.ContentLength = int64(len(content))
	require.NoError(t, s.expect(upload, content))
}

const requestHead = "GET / HTTP/1.1\r\nHost: server.test\r\n"

func (n network) httpClientLeaves(t *testing.T) {
	requests := make(chan context.Context, 1)
	s := n.newSite(t, plainHTTP, func(_ http.ResponseWriter, r *http.Request) {
		requests <- r.Context()
		<-r.Context().Done()
	})
	client := n.connect(t, s.address)
	write(t, client, []byte(requestHead+"\r\n"))
	ctx := await(t, requests)
	require.NoError(t, ctx.Err())
	require.NoError(t, client.Close())
	await(t, ctx.Done())
}

func (n network) httpPoolNoticesClose(t *testing.T) {
	s := n.newSite(t, plainHTTP, echoBody)
	require.NoError(t, s.expect(s.post(t, "/", nil), nil))
	eventually(t, func() error {
		s.server.SetKeepAlivesEnabled(false) // closes those that are idle by now
		if s.closes.Load() == 0 {
			return errors.New("the client keeps a connection that the server has closed")
		}
		return nil
	})
	require.NoError(t, s.expect(s.post(t, "/", nil), nil), "a POST is not tried again")
}

func (n network) httpAnswerToUnreadBody(t *testing.T) {
	s := n.newSite(t, plainHTTP, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
	client := n.connect(t, s.address)
	write(t, client, []byte(requestHead+"Content-Length: 1000000000\r\n\r\n"))
	writing := inBackground(func() error { return writeError(client) })

	response, err := http.ReadResponse(bufio.NewReader(client), nil)
	require.NoError(t, err)
	assert.Equal(t, http.StatusUnauthorized, response.StatusCode)
	require.NoError(t, client.Close())
	require.Error(t, writing())
}

const (
	upgradeHeaders = "Connection: Upgrade\r\nUpgrade: echo\r\n\r\n"
	switching      = "HTTP/1.1 101 Switching Protocols\r\n" + upgradeHeaders
)

// echoAtEOF takes the connection over, and answers only after a half-close.
func echoAtEOF(t *testing.T, w http.ResponseWriter) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		t.Error(err)
		return
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, switching) // the client checks what comes back
	heard, _ := io.ReadAll(buffered)
	_, _ = conn.Write(heard)
}

// requireUpgradedEcho is the client of echoAtEOF. It has sent early already.
func requireUpgradedEcho(t *testing.T, client halfCloser, early string) {
	reader := bufio.NewReader(client)
	response, err := http.ReadResponse(reader, nil)
	require.NoError(t, err)
	require.Equal(t, http.StatusSwitchingProtocols, response.StatusCode)

	write(t, client, noise(50_000))
	require.NoError(t, client.CloseWrite())
	echoed, err := io.ReadAll(reader)
	require.NoError(t, err)
	require.True(t, bytes.Equal(append([]byte(early), noise(50_000)...), echoed), "%d other bytes came back", len(echoed))
}

// The server has a Read pending while the handler runs, and ends it with a deadline.
func (n network) httpHijack(t *testing.T) {
	handling, sent := make(chan struct{}), make(chan struct{})
	s := n.newSite(t, plainHTTP, func(w http.ResponseWriter, _ *http.Request) {
		close(handling)
		select {
		case <-sent:
			echoAtEOF(t, w)
		case <-t.Context().Done():
		}
	})
	client := n.connect(t, s.address)
	write(t, client, []byte(requestHead+upgradeHeaders))
	await(t, handling)
	write(t, client, []byte("early"))
	close(sent)
	requireUpgradedEcho(t, client, "early")
}

func (n network) httpReverseProxy(t *testing.T) {
	back := n.newSite(t, plainHTTP, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, n.dialHost, r.Header.Get("X-Forwarded-For"))
		if r.Header.Get("Upgrade") != "" {
			echoAtEOF(t, w)
			return
		}
		echoBody(w, r)
	})
	proxy := &httputil.ReverseProxy{Transport: back.client.Transport, Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: back.address})
		r.SetXForwarded()
	}}
	front := n.newSite(t, plainHTTP, func(w http.ResponseWriter, r *http.Request) {
		// Else the answer's first bytes close a body that the transport still reads.
		assert.NoError(t, http.NewResponseController(w).EnableFullDuplex())
		proxy.ServeHTTP(w, r)
	})
	require.NoError(t, front.expect(front.post(t, "/", bytes.NewReader(noise(100_000))), noise(100_000)))

	client := n.connect(t, front.address)
	write(t, client, []byte(requestHead+upgradeHeaders))
	requireUpgradedEcho(t, client, "")
}
