package integration

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/testbed"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A network is a way to listen and dial that should behave as TCP does.
type network struct {
	host      string
	dialHost  string // where dials come from
	transport rconn.Transport
	listen    func(ctx context.Context, network, address string) (net.Listener, error)
	dial      func(ctx context.Context, network, address string) (net.Conn, error)
}

// only leaves no room for a fallback, so a slow guest cannot change the transport.
func only(transport rconn.Transport) rconn.Config {
	return rconn.Config{Transports: []rconn.Transport{transport}}
}

func libraryNetwork(host string, transport rconn.Transport, config rconn.Config) network {
	return network{host, host, transport, (*listener.Config)(&config).Listen, (&rconn.Dialer{Config: config}).DialContext}
}

var (
	// packageNet is the control, which shows that a test is right about TCP.
	packageNet   = network{"127.0.0.1", "127.0.0.1", rconn.TCP, new(net.ListenConfig).Listen, new(net.Dialer).DialContext}
	tcpFallback  = libraryNetwork("127.0.0.1", rconn.TCP, rconn.Config{})
	softRoCE     = libraryNetwork(testbed.IPv4, rconn.RDMA, only(rconn.RDMA))
	softRoCEIPv6 = libraryNetwork(testbed.IPv6, rconn.RDMA, only(rconn.RDMA))
)

// halfCloser is what net/http looks for.
type halfCloser interface {
	net.Conn
	CloseRead() error
	CloseWrite() error
}

func (n network) listener(t testing.TB) net.Listener {
	l, err := n.listen(bounded(t), "tcp", net.JoinHostPort(n.host, "0"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func (n network) connect(t testing.TB, address string) halfCloser {
	conn, err := n.dial(bounded(t), "tcp", address)
	return n.adopt(t, conn, err)
}

func (n network) accept(t testing.TB, l net.Listener) halfCloser {
	require.NoError(t, l.(interface{ SetDeadline(time.Time) error }).SetDeadline(time.Now().Add(patience)))
	conn, err := l.Accept()
	return n.adopt(t, conn, err)
}

func (n network) adopt(t testing.TB, conn net.Conn, err error) halfCloser {
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.Equal(t, n.transport, rconn.TransportOf(conn))
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn.(halfCloser)
}

func (n network) pair(t testing.TB) (client, server halfCloser) {
	l := n.listener(t)
	client = n.connect(t, l.Addr().String())
	return client, n.accept(t, l)
}

// makePipe is pair, in the form that package nettest wants.
func (n network) makePipe() (client, server net.Conn, stop func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	l, err := n.listen(ctx, "tcp", net.JoinHostPort(n.host, "0"))
	if err != nil {
		return nil, nil, nil, err
	}
	defer l.Close()
	if client, err = n.dial(ctx, "tcp", l.Addr().String()); err != nil {
		return nil, nil, nil, err
	}
	if server, err = l.Accept(); err != nil {
		return nil, nil, nil, errors.Join(err, client.Close())
	}
	return client, server, func() { _, _ = client.Close(), server.Close() }, nil
}

func portOf(address net.Addr) string {
	_, port, _ := net.SplitHostPort(address.String())
	return port
}

// noise returns the same bytes for the same size.
func noise(size int) []byte {
	bytes := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8), byte(size >> 16)}).Read(bytes)
	return bytes
}
