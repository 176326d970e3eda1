package integration

import (
	"bytes"
	"crypto/tls"
	"log/slog"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// defaultsOn listens and dials as a program with no settings does, where that
// should end in TCP.
func defaultsOn(host string) network { return libraryNetwork(host, rconn.TCP, rconn.Config{}) }

func requireCause(t *testing.T, want fallback.Cause, reason *fallback.Reason) {
	t.Helper()
	require.NotNil(t, reason)
	require.Equal(t, want, reason.Cause, reason)
}

func requireDialCause(t *testing.T, want fallback.Cause, err error) {
	t.Helper()
	var reason *fallback.Reason
	require.ErrorAs(t, err, &reason)
	requireCause(t, want, reason)
}

func TestKernelOnePortTakesBothTransportsAndFamilies(t *testing.T) {
	needKernel(t)
	l := defaultsOn("").listener(t)
	require.Nil(t, l.(*listener.Listener).Reason())

	for _, host := range []string{testbed.IPv4, testbed.IPv6} {
		for _, n := range []network{softRoCE, packageNet} {
			client := n.connect(t, net.JoinHostPort(host, portOf(l.Addr())))
			server := n.accept(t, l)
			assert.Equal(t, client.RemoteAddr().String(), server.LocalAddr().String())
			assert.Equal(t, n.transport, rconn.TransportOf(tls.Server(server, nil)))
			if n.transport == rconn.TCP {
				requireCause(t, fallback.PeerChoseTCP, fallback.ReasonOf(server))
			} else {
				assert.Nil(t, fallback.ReasonOf(server))
			}
		}
	}
}

func TestKernelNetworkKeepsToItsFamily(t *testing.T) {
	needKernel(t)
	for family, hosts := range map[string][2]string{
		"tcp4": {testbed.IPv4, testbed.IPv6},
		"tcp6": {testbed.IPv6, testbed.IPv4},
	} {
		l, err := listener.Listen(family, ":0")
		require.NoError(t, err)
		closeAtEnd(t, l)
		softRoCE.connect(t, net.JoinHostPort(hosts[0], portOf(l.Addr())))
		_, err = softRoCE.dial(bounded(t), "tcp", net.JoinHostPort(hosts[1], portOf(l.Addr())))
		require.ErrorIs(t, err, syscall.ECONNREFUSED, family)
	}
	for _, family := range []string{"tcp4", "tcp6"} {
		l, err := listener.Listen(family, ":4000")
		require.NoError(t, err, "the families should share a port number")
		closeAtEnd(t, l)
	}
}

func TestKernelLinkLocalAddressKeepsItsZone(t *testing.T) {
	needKernel(t)
	run(t, "ip address add fe80::7/64 nodad dev "+testbed.Interface)
	defer run(t, "ip address delete fe80::7/64 dev "+testbed.Interface)
	n := libraryNetwork("fe80::7%"+testbed.Interface, rconn.RDMA, only(rconn.RDMA))
	eventually(t, func() error { // the kernel fills the GID table in the background
		_, _, stop, err := n.makePipe()
		if err == nil {
			stop()
		}
		return err
	})
	client, server := n.pair(t)
	assert.Equal(t, testbed.Interface, client.RemoteAddr().(*net.TCPAddr).Zone)
	assert.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
}

func TestKernelDialsFromTheLocalAddress(t *testing.T) {
	needKernel(t)
	for i, n := range []network{softRoCE, defaultRoCE} {
		l := n.listener(t)
		for _, local := range []*net.TCPAddr{{Port: 4001 + 2*i}, {IP: net.ParseIP(testbed.IPv4), Port: 4002 + 2*i}} {
			n.dial = (&rconn.Dialer{Config: only(rconn.RDMA), LocalAddr: local}).DialContext
			n.connect(t, l.Addr().String())
			assert.Equal(t, net.JoinHostPort(testbed.IPv4, portOf(local)), n.accept(t, l).RemoteAddr().String())
		}
	}
}

func TestKernelLoopbackListenerIsNotReachableFromElsewhere(t *testing.T) {
	needKernel(t)
	for _, host := range []string{"127.0.0.1", "::1", "localhost"} {
		l := defaultsOn(host).listener(t)
		requireCause(t, fallback.Loopback, l.(*listener.Listener).Reason())
		for _, elsewhere := range []string{testbed.IPv4, testbed.IPv6} {
			_, err := softRoCE.dial(bounded(t), "tcp", net.JoinHostPort(elsewhere, portOf(l.Addr())))
			require.ErrorIs(t, err, syscall.ECONNREFUSED)
		}
		requireCause(t, fallback.Loopback, fallback.ReasonOf(defaultsOn(host).connect(t, l.Addr().String())))

		_, err := softRoCE.listen(bounded(t), "tcp", net.JoinHostPort(host, "0"))
		requireDialCause(t, fallback.Loopback, err)
	}
}

func TestKernelInterfaceWithoutADeviceFallsBack(t *testing.T) {
	needKernel(t)
	var log bytes.Buffer
	before := fallback.Counts()[fallback.NoRoute]
	n := libraryNetwork(testbed.PlainIPv4, rconn.TCP, rconn.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	client, server := n.pair(t)

	requireCause(t, fallback.NoRoute, fallback.ReasonOf(client))
	requireCause(t, fallback.NoRoute, fallback.ReasonOf(server))
	assert.Equal(t, before+2, fallback.Counts()[fallback.NoRoute])
	assert.Equal(t, 2, strings.Count(log.String(), "reason.cause=no-route"), "the listener, and one end; the other is a repeat:\n%s", &log)
}

func TestKernelPlainTCPServerIsReached(t *testing.T) {
	needKernel(t)
	n := defaultsOn(testbed.IPv4)
	n.listen = packageNet.listen
	client, _ := n.pair(t)
	// A busy guest can take longer over the refusal than a dial waits for it.
	assert.Contains(t, []fallback.Cause{fallback.PeerRefused, fallback.PeerSilent}, fallback.ReasonOf(client).Cause)

	_, err := softRoCE.dial(bounded(t), "tcp", client.RemoteAddr().String())
	requireDialCause(t, fallback.PeerRefused, err)
}

func TestKernelSilentPeerFallsBack(t *testing.T) {
	needKernel(t)
	deaf := listenRaw(t, openManager(t), testbed.IPv4) // nobody takes its requests
	l, err := packageNet.listen(bounded(t), "tcp", deaf.Addr().String())
	require.NoError(t, err)
	closeAtEnd(t, l)
	requireCause(t, fallback.PeerSilent, fallback.ReasonOf(defaultsOn("").connect(t, l.Addr().String())))
}

func TestKernelPortTakenOnRDMAAloneIsInUse(t *testing.T) {
	needKernel(t)
	address := softRoCE.listener(t).Addr().String()
	_, err := listener.Listen("tcp", address)
	_ = requireOpError(t, err, "listen", syscall.EADDRINUSE)

	l, err := net.Listen("tcp", address)
	require.NoError(t, err, "the TCP port was not given back")
	require.NoError(t, l.Close())
}

func TestKernelExample(t *testing.T) {
	needKernel(t)
	t.Setenv("RCONN_TRANSPORTS", "rdma")
	assert.Contains(t, run(t, "http"), "transport: rdma\n")

	server := startProgram(t, "http", "-listen", "["+testbed.IPv6+"]:0")
	_, address, _ := strings.Cut(server.line(), "http://")
	report := run(t, "http -connect "+address)
	assert.Contains(t, report, "transport: rdma\n")
	assert.Equal(t, 3, strings.Count(report, "all bytes correct"))
}
