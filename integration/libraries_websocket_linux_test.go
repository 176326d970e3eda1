package integration

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWebSocketsThroughReverseProxy(t *testing.T) {
	besidePackageNet(t, sharedMemory, network.testWebSockets)
}

func TestKernelWebSocketsThroughReverseProxy(t *testing.T) {
	needKernel(t)
	besidePackageNet(t, defaultRoCE, network.testWebSockets)
}

func (n network) testWebSockets(t *testing.T) {
	t.Run("messages and the closing handshake", func(t *testing.T) {
		const clients = 3
		p := n.proxyWebSockets(t, clients, func(ctx context.Context, conn *websocket.Conn) {
			for {
				kind, message, err := conn.Read(ctx)
				if err != nil {
					assert.Equal(t, websocket.StatusNormalClosure, websocket.CloseStatus(err), err)
					return
				}
				assert.NoError(t, conn.Write(ctx, kind, message))
			}
		})
		overPool(t, clients, func(i int) error {
			conn, err := p.dial()
			if err != nil {
				return err
			}
			for _, size := range []int{0, 1, 125, 126, 1 << 16, 600_000} { // each form of length, and more than a window
				if err := echoOverWebSocket(bounded(t), conn, noise(size+size/1000*i)); err != nil {
					return err
				}
			}
			return conn.Close(websocket.StatusNormalClosure, "")
		})
	})

	t.Run("the server speaks first, and vanishes", func(t *testing.T) {
		conn, err := n.proxyWebSockets(t, 1, func(ctx context.Context, conn *websocket.Conn) {
			assert.NoError(t, conn.Write(ctx, websocket.MessageBinary, noise(100_000)))
		}).dial()
		require.NoError(t, err)
		_, message, err := conn.Read(bounded(t))
		require.NoError(t, err)
		require.True(t, bytes.Equal(noise(100_000), message))
		_, _, err = conn.Read(bounded(t))
		require.ErrorIs(t, err, io.EOF)
	})

	t.Run("the client vanishes", func(t *testing.T) {
		conn, err := n.proxyWebSockets(t, 1, func(ctx context.Context, conn *websocket.Conn) {
			_, _, err := conn.Read(ctx)
			assert.ErrorIs(t, err, io.EOF)
		}).dial()
		require.NoError(t, err)
		require.NoError(t, conn.CloseNow())
	})
}

func echoOverWebSocket(ctx context.Context, conn *websocket.Conn, message []byte) error {
	if err := conn.Write(ctx, websocket.MessageBinary, message); err != nil {
		return err
	}
	_, echo, err := conn.Read(ctx)
	if err == nil && !bytes.Equal(message, echo) {
		return fmt.Errorf("%d bytes came back for %d, or others", len(echo), len(message))
	}
	return err
}

// A webSocketProxy takes wss, and speaks ws to its back end. Both hops are on one network.
type webSocketProxy struct {
	t     *testing.T
	front *httptest.Server
}

// proxyWebSockets has the test wait, at its end, until each client has been served.
func (n network) proxyWebSockets(t *testing.T, clients int32, serve func(context.Context, *websocket.Conn)) webSocketProxy {
	w := n.watched(t, 2*clients)
	ctx, cancel := context.WithTimeout(context.Background(), patience) // the test's own ends too soon
	t.Cleanup(cancel)
	served := make(chan struct{}, clients)
	back := &httptest.Server{Listener: w.Listen(), Config: &http.Server{Handler: http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		defer func() { served <- struct{}{} }()
		assert.Equal(t, n.dialHost, request.Header.Get("X-Forwarded-For"))
		if conn, err := websocket.Accept(reply, request, nil); assert.NoError(t, err) {
			conn.SetReadLimit(-1)
			serve(ctx, conn)
			_ = conn.CloseNow()
		}
	})}}
	back.Start()
	t.Cleanup(back.Close)

	front := &httptest.Server{Listener: w.Listen(), Config: &http.Server{Handler: &httputil.ReverseProxy{
		Transport: &http.Transport{DialContext: w.DialContext},
		Rewrite: func(request *httputil.ProxyRequest) {
			request.SetURL(&url.URL{Scheme: "http", Host: back.Listener.Addr().String()})
			request.SetXForwarded()
		},
	}}}
	front.StartTLS()
	t.Cleanup(front.Close)
	transport := front.Client().Transport.(*http.Transport)
	transport.DialContext, transport.TLSClientConfig.ServerName = w.DialContext, "example.com" // as in its certificate

	t.Cleanup(func() {
		for range clients {
			select {
			case <-served:
			case <-ctx.Done():
				require.Fail(t, "a client is still being served, or never was")
			}
		}
	})
	return webSocketProxy{t, front}
}

func (p webSocketProxy) dial() (*websocket.Conn, error) {
	conn, _, err := websocket.Dial(bounded(p.t), p.front.URL, &websocket.DialOptions{HTTPClient: p.front.Client()})
	if err == nil {
		conn.SetReadLimit(-1)
		p.t.Cleanup(func() { _ = conn.CloseNow() })
	}
	return conn, err
}
