package integration

import (
	"context"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (n network) addresses(t *testing.T) {
	l := n.listener(t)
	client := n.connect(t, l.Addr().String())
	server := n.accept(t, l)
	require.NoError(t, client.Close())

	for _, address := range []net.Addr{l.Addr(), client.LocalAddr(), client.RemoteAddr(), server.LocalAddr(), server.RemoteAddr()} {
		require.IsType(t, &net.TCPAddr{}, address)
		assert.NotZero(t, address.(*net.TCPAddr).Port)
	}
	assert.Equal(t, n.host, l.Addr().(*net.TCPAddr).IP.String())
	assert.Equal(t, n.dialHost, client.LocalAddr().(*net.TCPAddr).IP.String())
	assert.Equal(t, l.Addr().String(), client.RemoteAddr().String())
	assert.Equal(t, l.Addr().String(), server.LocalAddr().String())
	assert.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
}

func (n network) serverSpeaksFirst(t *testing.T) {
	client, server := n.pair(t)
	write(t, server, []byte("220 ready"))
	requireRead(t, client, []byte("220 ready"))
}

func (n network) closingTheListener(t *testing.T) {
	l := n.listener(t)
	client := n.connect(t, l.Addr().String())
	server := n.accept(t, l)
	queued := n.connect(t, l.Addr().String())

	require.NoError(t, l.Close())
	_, err := l.Accept()
	_ = requireOpError(t, err, "accept", net.ErrClosed)
	_ = requireOpError(t, l.Close(), "close", net.ErrClosed)
	require.ErrorIs(t, readError(queued), syscall.ECONNRESET)

	write(t, client, []byte("spared"))
	requireRead(t, server, []byte("spared"))
}

func (n network) acceptDeadline(t *testing.T) {
	l := n.listener(t)
	blocked := inBackground(func() error { _, err := l.Accept(); return err })
	require.NoError(t, l.(interface{ SetDeadline(time.Time) error }).SetDeadline(time.Now().Add(time.Millisecond)))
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
