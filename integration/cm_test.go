package integration

import (
	"context"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func endOf(t *testing.T, conn *cm.Conn) error {
	select {
	case <-conn.Context().Done():
	case <-bounded(t).Done():
	}
	return context.Cause(conn.Context())
}

func TestKernelConnectAndDisconnect(t *testing.T) {
	needKernel(t)
	for _, host := range []string{testbed.IPv4, testbed.IPv6} {
		manager := openManager(t)
		l := listenRaw(t, manager, host)
		client, server := connectRaw(t, manager, l)
		assert.Equal(t, l.Addr(), client.conn.RemoteAddr())
		assert.Equal(t, client.conn.LocalAddr(), server.conn.RemoteAddr())

		server.receive(1)
		require.NoError(t, client.conn.Disconnect())
		require.ErrorIs(t, endOf(t, server.conn), cm.ErrDisconnected)
		require.NoError(t, server.qp.Fail())
		assert.Equal(t, verbs.Flushed, server.completion().Status)

		require.NoError(t, server.conn.Close())
		require.ErrorIs(t, endOf(t, client.conn), cm.ErrDisconnected)
		require.ErrorIs(t, server.conn.Disconnect(), cm.ErrClosed)
	}
}

func TestKernelReject(t *testing.T) {
	needKernel(t)
	manager, ctx := openManager(t), bounded(t)
	l := listenRaw(t, manager, testbed.IPv4)
	outgoing, _ := resolveRaw(t, manager, l.Addr())
	_, err := outgoing.Connect(ctx, noise(cm.MaxConnectData+1))
	require.ErrorContains(t, err, "holds 56")
	dialled := inBackground(func() error { _, err := outgoing.Connect(ctx, nil); return err })

	incoming, err := l.Next(ctx)
	require.NoError(t, err)
	require.NoError(t, incoming.Reject(noise(cm.MaxRejectData)))
	require.NoError(t, incoming.Close())
	assert.Equal(t, &cm.RejectedError{Reason: cm.ByApplication, PrivateData: noise(cm.MaxRejectData)}, dialled())

	outgoing, _ = resolveRaw(t, manager, netip.AddrPortFrom(l.Addr().Addr(), 9))
	_, err = outgoing.Connect(ctx, nil)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	assert.ErrorContains(t, err, "no RDMA listener")
}

func TestKernelCancelledDialEndsTheRequest(t *testing.T) {
	needKernel(t)
	manager := openManager(t)
	l := listenRaw(t, manager, testbed.IPv4)
	outgoing, _ := resolveRaw(t, manager, l.Addr())
	ctx, cancel := context.WithCancel(t.Context())
	dialled := inBackground(func() error { _, err := outgoing.Connect(ctx, nil); return err })
	incoming, err := l.Next(bounded(t))
	require.NoError(t, err)
	newRawEnd(t, &incoming.Conn)

	cancel()
	require.ErrorIs(t, dialled(), context.Canceled)
	require.NoError(t, outgoing.Close())
	// Which of the two depends on whether the news arrives before the answer leaves.
	require.Regexp(t, "given up|rejected", incoming.Accept(bounded(t), nil))

	_, err = l.Next(ctx)
	require.ErrorIs(t, err, context.Canceled)
}

func TestKernelListenerDoesNotWaitForAConfirmationToClose(t *testing.T) {
	needKernel(t)
	l := softRoCE.listener(t)
	outgoing, end := resolveRaw(t, openManager(t), netip.MustParseAddrPort(l.Addr().String()))
	_, err := outgoing.Connect(bounded(t), end.hello().Marshal())
	require.NoError(t, err)

	began := time.Now()
	require.NoError(t, l.Close())
	assert.Less(t, time.Since(began), time.Minute, "the kernel gives up after 69 s")
	require.ErrorIs(t, endOf(t, end.conn), syscall.ECONNREFUSED)
}

func TestKernelAddressesThatDoNotWork(t *testing.T) {
	needKernel(t)
	manager := openManager(t)
	wildcard, err := manager.Listen(anyPort("::"), cm.ListenOptions{})
	require.NoError(t, err)
	closeAtEnd(t, wildcard)

	for address, want := range map[netip.AddrPort]error{
		anyPort("127.0.0.1"):        cm.ErrLoopback,
		anyPort("::1"):              cm.ErrLoopback,
		anyPort("::ffff:127.0.0.1"): cm.ErrLoopback,
		anyPort(testbed.PlainIPv4):  cm.ErrNoRoute,
		netip.AddrPortFrom(netip.MustParseAddr(testbed.IPv4), wildcard.Addr().Port()): syscall.EADDRINUSE,
	} {
		_, err := manager.Listen(address, cm.ListenOptions{})
		require.ErrorIs(t, err, want, address)
	}
	for _, host := range []string{testbed.PlainIPv4, "203.0.113.1", "127.0.0.1"} {
		_, err := manager.Resolve(bounded(t), netip.AddrPort{}, netip.AddrPortFrom(netip.MustParseAddr(host), 9), cm.PathOptions{})
		require.ErrorIs(t, err, cm.ErrNoRoute, host)
	}
}
