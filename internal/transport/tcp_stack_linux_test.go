package transport

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestBoundComesBeforeTheSYN(t *testing.T) {
	stack := TCPOf(t.Context())
	l, err := stack.Listen(t.Context(), "tcp", "127.0.0.1:0", TCPListenOptions{})
	require.NoError(t, err)
	defer l.Close()

	unwanted := errors.New("unwanted")
	_, err = stack.Dial(t.Context(), "tcp", l.Addr().String(), TCPDialOptions{Bound: func(uint16) error { return unwanted }})
	require.ErrorIs(t, err, unwanted)

	for _, local := range []*net.TCPAddr{nil, {}, {IP: net.IPv4(127, 0, 0, 1)}} {
		var port uint16
		client, err := stack.Dial(t.Context(), "tcp", l.Addr().String(), TCPDialOptions{Local: local, Bound: func(p uint16) error { port = p; return nil }})
		require.NoError(t, err)
		require.IsType(t, &net.TCPConn{}, client)
		server, err := l.Accept()
		require.NoError(t, err)
		require.EqualValues(t, port, server.RemoteAddr().(*net.TCPAddr).Port)
		require.NoError(t, errors.Join(client.Close(), server.Close()))
	}
}

func TestPeekTakesNothing(t *testing.T) {
	stack := TCPOf(t.Context())
	l, err := stack.Listen(t.Context(), "tcp", "127.0.0.1:0", TCPListenOptions{})
	require.NoError(t, err)
	defer l.Close()
	client, err := stack.Dial(t.Context(), "tcp", l.Addr().String(), TCPDialOptions{})
	require.NoError(t, err)
	server, err := l.Accept()
	require.NoError(t, err)
	defer server.Close()

	p := make([]byte, 8)
	require.NoError(t, server.SetReadDeadline(time.Now().Add(time.Millisecond)))
	_, err = stack.Peek(server, p)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)

	_, err = client.Write([]byte("x"))
	require.NoError(t, errors.Join(err, client.Close(), server.SetReadDeadline(time.Time{})))
	n, err := stack.Peek(server, p)
	require.NoError(t, err)
	require.Equal(t, "x", string(p[:n]))
	all, err := io.ReadAll(server)
	require.NoError(t, err)
	require.Equal(t, "x", string(all))
	_, err = stack.Peek(server, p)
	require.Same(t, io.EOF, err)
}
