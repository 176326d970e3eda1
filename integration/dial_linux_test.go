package integration

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/remote"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func TestKernelSlowServerWithoutTCPIsWaitedFor(t *testing.T) {
	server := localAgent(t, 0)
	pid, l := server.pid(t), server.listener(t, testbed.IPv4+":0", rconn.RDMA)
	require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	time.AfterFunc(3*transport.AnswerLimit, func() { _ = syscall.Kill(pid, syscall.SIGCONT) })

	conn := libraryNetwork(testbed.IPv4, rconn.RDMA, rconn.Config{}).connect(t, l.Addr().String())
	assert.Nil(t, fallback.ReasonOf(conn))
}

func TestKernelSilentPortLeavesItsHostsOthersAlone(t *testing.T) {
	needKernel(t)
	deaf := listenRaw(t, openManager(t), testbed.IPv4)
	plain := packageNet.listenerAt(t, deaf.Addr().String())
	eventually(t, func() error { // a busy guest can be slow even to ask
		reason := fallback.ReasonOf(defaultsOn("").connect(t, plain.Addr().String()))
		if !errors.Is(reason, syscall.ETIMEDOUT) {
			return reason
		}
		return nil
	})

	// If RDMA were passed over, this would be the reason of a TCP connection.
	conn, err := rconn.DialContext(bounded(t), "tcp", defaultsOn(testbed.IPv4).listener(t).Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	if reason := fallback.ReasonOf(conn); reason != nil {
		assert.NotContains(t, reason.Error(), "an earlier dial")
	}
}

func TestKernelSecondAddressIsReached(t *testing.T) {
	needKernel(t)
	const name = "server.test."
	l := softRoCE.listener(t)
	// The kernel tries the silent one for longer than we have patience.
	deaf, err := openManager(t).Listen(netip.MustParseAddrPort(net.JoinHostPort(testbed.IPv6, portOf(l.Addr()))), cm.ListenOptions{})
	require.NoError(t, err)
	closeAtEnd(t, deaf)
	n := softRoCE
	n.dial = n.hooked(dialHooks{resolver: resolverOf(name, []string{testbed.IPv6, testbed.IPv4})})
	assert.Equal(t, l.Addr().String(), n.connect(t, net.JoinHostPort(name, portOf(l.Addr()))).RemoteAddr().String())
}

func TestKernelDialStaysInItsThreadsNamespace(t *testing.T) {
	needKernel(t)
	for _, n := range []network{softRoCE, sharedMemory, quicOn(testbed.IPv4)} {
		l, ctx := n.listener(t), bounded(t)
		n.connect(t, l.Addr().String()) // its trunk is not for the other namespace
		err := inBackground(func() error {
			runtime.LockOSThread() // for good, so that the thread ends with the goroutine
			if err := syscall.Unshare(syscall.CLONE_NEWNET); err != nil {
				return err
			}
			_, err := n.dial(ctx, "tcp", l.Addr().String())
			return err
		})()
		require.ErrorAs(t, err, new(*net.OpError), n.transport)
		require.NotErrorIs(t, err, context.DeadlineExceeded)
	}
}

// With no mapping, every user of the guest looks like this process's own.
func TestKernelOverflowUserIsRefusedSharedMemory(t *testing.T) {
	nobody := localAgent(t, syscall.CLONE_NEWUSER)
	shm := remote.Options{Transports: []rconn.Transport{rconn.SHM}}
	_, err := nobody.Listen(shm, "tcp", "127.0.0.1:0")
	require.ErrorContains(t, err, "outside its user namespace")
	_, err = nobody.Dial(shm, "tcp", sharedMemory.listener(t).Addr().String())
	require.ErrorContains(t, err, "outside its user namespace")
}
