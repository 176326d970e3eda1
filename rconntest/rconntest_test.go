package rconntest_test

import (
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func addHost(t *testing.T, fabric *rconntest.Fabric, adapter rconntest.Adapter, address string) *rconntest.Host {
	host, err := fabric.AddHost(adapter, netip.MustParseAddr(address))
	require.NoError(t, err)
	return host
}

func TestBadInputIsNamed(t *testing.T) {
	fabric := rconntest.NewFabric()
	host := addHost(t, fabric, "mlx4", "192.0.2.1")

	_, err := fabric.AddHost("rxe", netip.MustParseAddr("192.0.2.2"))
	require.ErrorContains(t, err, `unknown adapter "rxe"; the known ones are [mlx4 mlx5 mthca mthca-tavor qlnxr qlnxr-iwarp]`)
	_, err = fabric.AddHost("qlnxr", netip.MustParseAddr("::ffff:192.0.2.1"))
	require.ErrorContains(t, err, "another host has the address 192.0.2.1")
	for _, text := range []string{"", "0.0.0.0", "127.0.0.1", "224.0.0.1", "fe80::1", "2001:db8::1%eth0"} {
		address, _ := netip.ParseAddr(text)
		_, err = fabric.AddHost("qlnxr", address)
		require.ErrorContains(t, err, "cannot have the address", text)
	}
	require.ErrorContains(t, host.FailCommand("reboot", assert.AnError), `unknown command "reboot"`)

	_, err = host.Listen("tcp", "localhost:80")
	require.ErrorContains(t, err, "only IP addresses")
	_, err = host.DialContext(t.Context(), "tcp", "localhost:80")
	require.ErrorContains(t, err, "only IP addresses")
	_, err = host.Listen("udp", ":80")
	require.ErrorContains(t, err, "use tcp, tcp4 or tcp6")

	other := rconntest.NewFabric()
	defer other.Close()
	assert.Panics(t, func() { other.Link(host, host) })

	require.NoError(t, fabric.Close())
	require.ErrorContains(t, fabric.Close(), "closed")
	_, err = fabric.AddHost("mlx4", netip.MustParseAddr("192.0.2.2"))
	require.ErrorContains(t, err, "closed")
	_, err = host.Listen("tcp", ":80")
	requireCause(t, fallback.NoDevice, err)
}

func requireCause(t *testing.T, want fallback.Cause, err error) {
	t.Helper()
	var reason *fallback.Reason
	require.ErrorAs(t, err, &reason)
	require.Equal(t, want, reason.Cause)
}

func TestFailedCommandFailsTheSelfTest(t *testing.T) {
	fabric := rconntest.NewFabric()
	defer fabric.Close()
	host := addHost(t, fabric, rconntest.MLX4, "192.0.2.1")
	require.NoError(t, host.FailCommand(rconntest.CreateQP, assert.AnError))
	_, err := host.Listen("tcp", ":80")
	requireCause(t, fallback.SelfTest, err)
	require.ErrorIs(t, err, assert.AnError)
}

func TestFailedCommandReachesVerbs(t *testing.T) {
	fabric := rconntest.NewFabric()
	defer fabric.Close()
	host := addHost(t, fabric, rconntest.QLNXR, "192.0.2.1")
	devices, err := host.Verbs().Devices()
	require.NoError(t, err)
	require.Len(t, devices, 1)
	device, err := host.Verbs().Open(devices[0].Name)
	require.NoError(t, err)
	defer device.Close()
	pd, err := device.AllocPD()
	require.NoError(t, err)
	defer pd.Close()

	require.NoError(t, host.FailCommand(rconntest.CreateSRQ, assert.AnError))
	_, err = pd.CreateSRQ(verbs.SRQConfig{Depth: 1, Segments: 1})
	require.ErrorIs(t, err, assert.AnError)
}

func TestHostNeverFallsBack(t *testing.T) {
	t.Setenv("RCONN_TRANSPORTS", "tcp")
	fabric := rconntest.NewFabric()
	defer fabric.Close()
	host := addHost(t, fabric, rconntest.QLNXR, "192.0.2.1")

	socket, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer socket.Close()
	_, err = host.DialContext(t.Context(), "tcp", socket.Addr().String())
	requireCause(t, fallback.Loopback, err)

	// A host can dial its own address.
	_, err = host.Listen("tcp4", ":80")
	require.NoError(t, err)
	conn, err := host.DialContext(t.Context(), "tcp", "192.0.2.1:80")
	require.NoError(t, err)
	assert.Equal(t, rconn.RDMA, rconn.TransportOf(conn))
}

// libraryGoroutines returns the stacks of those that are in the library's code.
func libraryGoroutines() []string {
	dump := make([]byte, 1<<20)
	stacks := strings.Split(string(dump[:runtime.Stack(dump, true)]), "\n\n")[1:] // the first is this one
	return slices.DeleteFunc(stacks, func(stack string) bool { return !strings.Contains(stack, "rdmaconn/rdmaconn/") })
}

func TestCloseFreesWhatWasLeftOpen(t *testing.T) {
	fabric := rconntest.NewFabric()
	server := addHost(t, fabric, rconntest.MLX4, "192.0.2.1")
	client := addHost(t, fabric, rconntest.QLNXR, "192.0.2.2")
	l, err := server.Listen("tcp", ":80")
	require.NoError(t, err)
	var conn net.Conn
	for range 20 { // more than the first CQ takes
		conn, err = client.DialContext(t.Context(), "tcp", "192.0.2.1:80")
		require.NoError(t, err)
	}
	_, err = l.Accept()
	require.NoError(t, err)
	fabric.Link(client, server).SetDelay(time.Hour)

	blocked := make(chan error)
	go func() { _, err := conn.Read(make([]byte, 1)); blocked <- err }()
	go func() { _, err := conn.Write(make([]byte, 4<<20)); blocked <- err }()
	go func() { _, err := client.DialContext(t.Context(), "tcp", "192.0.2.1:80"); blocked <- err }()
	require.NotEmpty(t, libraryGoroutines())

	require.NoError(t, fabric.Close())
	for range 3 {
		require.ErrorAs(t, <-blocked, new(*net.OpError))
	}
	for _, host := range []*rconntest.Host{client, server} {
		assert.Zero(t, uverbs.Host(host.Verbs()).Kernel().(*emulator.Host).Usage())
	}
	// Goroutines that have done their work still have to return.
	for giveUp := time.Now().Add(time.Minute); len(libraryGoroutines()) > 0 && time.Now().Before(giveUp); {
		time.Sleep(time.Millisecond)
	}
	assert.Empty(t, libraryGoroutines())
}
