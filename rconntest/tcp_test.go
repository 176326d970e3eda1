package rconntest_test

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

// A site is two hosts on a fabric with TCP, in a synctest bubble.
type site struct {
	*testing.T
	fabric         *rconntest.Fabric
	client, server *rconntest.Host
	link           *rconntest.Link
}

func onSite(t *testing.T, test func(site)) {
	synctest.Test(t, func(t *testing.T) {
		s := site{T: t, fabric: rconntest.NewFabricWithTCP()}
		defer func() { require.NoError(t, s.fabric.Close()) }()
		s.server, s.client = s.addHost(rconntest.MLX5, "192.0.2.1"), s.addHost(rconntest.MLX4, "192.0.2.2")
		s.link = s.fabric.Link(s.client, s.server)
		test(s)
	})
}

func (s site) addHost(adapter rconntest.Adapter, address string) *rconntest.Host {
	host, err := s.fabric.AddHost(adapter, netip.MustParseAddr(address))
	require.NoError(s, err)
	return host
}

func (s site) listen(host *rconntest.Host, address string) net.Listener {
	l, err := host.Listen("tcp", address)
	require.NoError(s, err)
	return l
}

// connect dials from the client, and checks that a byte gets through on the transport.
func (s site) connect(l net.Listener, address string, transport rconn.Transport) (client, server net.Conn) {
	s.Helper()
	client, err := s.client.DialContext(s.Context(), "tcp", address)
	require.NoError(s, err)
	server, err = l.Accept()
	require.NoError(s, err)
	s.Cleanup(func() { _, _ = client.Close(), server.Close() })
	require.Equal(s, transport, rconn.TransportOf(client))
	require.Equal(s, transport, rconn.TransportOf(server))
	s.requirePasses(client, server)
	return client, server
}

func (s site) requirePasses(from, to net.Conn) {
	s.Helper()
	_, err := from.Write([]byte{1})
	require.NoError(s, err)
	_, err = io.ReadFull(to, make([]byte, 1))
	require.NoError(s, err)
}

func (s site) dialError(address string) error {
	_, err := s.client.DialContext(s.Context(), "tcp", address)
	return err
}

func listing(transports ...rconn.Transport) rconn.Config { return rconn.Config{Transports: transports} }

func TestDefaultPathPrefersRDMAAndFallsBack(t *testing.T) {
	t.Setenv("RCONN_TRANSPORTS", "quic")
	onSite(t, func(s site) {
		s.connect(s.listen(s.server, ":80"), "192.0.2.1:80", rconn.RDMA)

		l := s.listen(s.server, ":81")
		s.link.CutRDMA()
		client, server := s.connect(l, "192.0.2.1:81", rconn.TCP)
		require.NotNil(s, fallback.ReasonOf(client))
		require.Equal(s, fallback.PeerChoseTCP, fallback.ReasonOf(server).Cause)

		onInfiniBand := s.addHost(rconntest.MTHCA, "192.0.2.3")
		client, _ = s.connect(s.listen(onInfiniBand, ":80"), "192.0.2.3:80", rconn.TCP)
		require.Equal(s, fallback.NoRoute, fallback.ReasonOf(client).Cause)
	})
}

func TestCutOfTCPSparesRDMA(t *testing.T) {
	onSite(t, func(s site) {
		l := s.listen(s.server, ":80")
		s.link.CutTCP()
		s.client.SetConfig(listing(rconn.TCP))
		require.ErrorIs(s, s.dialError("192.0.2.1:80"), syscall.ETIMEDOUT)

		s.client.SetConfig(listing(rconn.RDMA))
		s.server.SetConfig(listing(rconn.RDMA))
		require.NoError(s, l.Close())
		s.connect(s.listen(s.server, ":80"), "192.0.2.1:80", rconn.RDMA)
	})
}

func TestFirewallStopsOnlyNewConnections(t *testing.T) {
	onSite(t, func(s site) {
		s.client.SetConfig(listing(rconn.TCP))
		l := s.listen(s.server, ":80")
		client, server := s.connect(l, "192.0.2.1:80", rconn.TCP)

		require.NoError(s, s.server.FilterTCP(80, rconntest.Reject))
		require.ErrorIs(s, s.dialError("192.0.2.1:80"), syscall.ECONNREFUSED)
		require.NoError(s, s.server.FilterTCP(80, rconntest.Drop))
		begun := time.Now()
		require.ErrorIs(s, s.dialError("192.0.2.1:80"), syscall.ETIMEDOUT)
		require.Equal(s, 127*time.Second, time.Since(begun))
		s.requirePasses(client, server)

		require.NoError(s, s.server.FilterTCP(80, rconntest.Allow))
		s.connect(l, "192.0.2.1:80", rconn.TCP)
	})
}

func TestForwardedPortReachesAnotherHost(t *testing.T) {
	onSite(t, func(s site) {
		s.client.SetConfig(listing(rconn.TCP))
		front, back := s.listen(s.server, ":80"), s.listen(s.addHost(rconntest.MLX5, "192.0.2.3"), ":8080")
		require.NoError(s, s.server.ForwardTCP(80, netip.MustParseAddrPort("192.0.2.3:8080")))
		client, server := s.connect(back, "192.0.2.1:80", rconn.TCP)
		require.Equal(s, "192.0.2.1:80", client.RemoteAddr().String())
		require.Equal(s, "192.0.2.3:8080", server.LocalAddr().String())
		require.Equal(s, client.LocalAddr(), server.RemoteAddr())

		require.NoError(s, s.server.ForwardTCP(80, netip.AddrPort{}))
		s.connect(front, "192.0.2.1:80", rconn.TCP)
	})
}

func TestEachDeviceHasItsAddressAndItsPartOfTheLink(t *testing.T) {
	onSite(t, func(s site) {
		require.NoError(s, s.server.AddDevice(rconntest.MLX5, netip.MustParseAddr("198.51.100.1")))
		require.NoError(s, s.client.AddDevice(rconntest.QLNXR, netip.MustParseAddr("198.51.100.2")))
		devices, err := s.server.Verbs().Devices()
		require.NoError(s, err)
		require.Len(s, devices, 2)
		require.Equal(s, "mlx5_1", devices[1].Name)

		first, second := s.listen(s.server, "192.0.2.1:80"), s.listen(s.server, "198.51.100.1:80")
		s.connect(first, "192.0.2.1:80", rconn.RDMA)
		_, server := s.connect(second, "198.51.100.1:80", rconn.RDMA)
		require.Equal(s, "198.51.100.2", server.RemoteAddr().(*net.TCPAddr).IP.String())

		both := s.listen(s.server, ":81")
		s.link.Via(netip.MustParseAddr("198.51.100.1")).CutRDMA()
		s.connect(both, "192.0.2.1:81", rconn.RDMA)
		_, server = s.connect(both, "198.51.100.1:81", rconn.TCP)
		require.Equal(s, "198.51.100.2", server.RemoteAddr().(*net.TCPAddr).IP.String())
	})
}

func TestKillClosesTCPAndFreesTheAddress(t *testing.T) {
	onSite(t, func(s site) {
		s.client.SetConfig(listing(rconn.TCP))
		client, server := s.connect(s.listen(s.server, ":80"), "192.0.2.1:80", rconn.TCP)
		s.server.Kill()
		_, err := server.Write([]byte{1})
		require.ErrorIs(s, err, syscall.ENETDOWN)
		_, err = client.Read(make([]byte, 1))
		require.Same(s, io.EOF, err)
		require.ErrorIs(s, s.dialError("192.0.2.1:80"), syscall.ECONNREFUSED)

		s.connect(s.listen(s.addHost(rconntest.MLX5, "192.0.2.1"), ":80"), "192.0.2.1:80", rconn.TCP)
	})
}

func TestKillDisconnectsQueuePairs(t *testing.T) {
	onSite(t, func(s site) {
		s.client.SetConfig(listing(rconn.RDMA))
		s.server.SetConfig(listing(rconn.RDMA))
		client, _ := s.connect(s.listen(s.server, ":80"), "192.0.2.1:80", rconn.RDMA)
		s.server.Kill()
		begun := time.Now()
		_, err := client.Read(make([]byte, 1))
		require.ErrorIs(s, err, syscall.ECONNRESET)
		require.ErrorIs(s, s.dialError("192.0.2.1:80"), syscall.ECONNREFUSED)
		require.Zero(s, time.Since(begun))
	})
}

func TestMistakesWithTCPAndDevices(t *testing.T) {
	onSite(t, func(s site) {
		for _, transport := range []rconn.Transport{rconn.QUIC, rconn.SHM} {
			s.client.SetConfig(listing(rconn.RDMA, transport))
			require.ErrorIs(s, s.dialError("192.0.2.1:80"), errors.ErrUnsupported)
			_, err := s.client.Listen("tcp", ":80")
			require.ErrorIs(s, err, errors.ErrUnsupported)
		}
		unused := netip.MustParseAddr("192.0.2.9")
		require.ErrorContains(s, s.server.FilterTCP(80, "deny"), "unknown verdict")
		require.ErrorContains(s, s.server.AddDevice("e1000", unused), "unknown adapter")
		require.ErrorContains(s, s.server.AddDevice(rconntest.MLX5, s.client.Addr()), "another host")
		require.ErrorContains(s, s.server.AddDevice(rconntest.MLX5, s.server.Addr()), "already")
		require.Panics(s, func() { s.link.Via(unused) })
		s.server.Kill()
		require.ErrorContains(s, s.server.AddDevice(rconntest.MLX5, unused), "killed")

		s.fabric = rconntest.NewFabric()
		defer s.fabric.Close()
		plain := s.addHost(rconntest.MLX5, "192.0.2.1")
		require.ErrorContains(s, plain.FilterTCP(80, rconntest.Drop), "NewFabricWithTCP")
		require.ErrorContains(s, plain.ForwardTCP(80, netip.AddrPort{}), "NewFabricWithTCP")
	})
}
