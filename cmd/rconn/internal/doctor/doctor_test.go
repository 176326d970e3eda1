package doctor

import (
	"context"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/transport/rdma"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

// The guests' tests show the commoner causes on Linux, and apply their cures.

func withFiles(t *testing.T, files map[string]string) Doctor {
	root := t.TempDir()
	for name, text := range files {
		name = filepath.Join(root, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		require.NoError(t, os.WriteFile(name, []byte(text+"\n"), 0o600))
	}
	return Doctor{Root: root}
}

func emulated(t *testing.T, adapter rconntest.Adapter) (*rconntest.Host, context.Context) {
	fabric := rconntest.NewFabric()
	t.Cleanup(func() { _ = fabric.Close() })
	host, err := fabric.AddHost(adapter, netip.MustParseAddr("192.0.2.1"))
	require.NoError(t, err)
	return host, rdma.WithHost(t.Context(), &rdma.Host{Verbs: host.Verbs()})
}

func TestEachEmulatedFamily(t *testing.T) {
	for _, adapter := range []rconntest.Adapter{rconntest.MLX4, rconntest.MLX5, rconntest.QLNXR, rconntest.MTHCA} {
		machine, ctx := emulated(t, adapter)
		host := withFiles(t, nil).Host(ctx)
		assert.Empty(t, host.Problems, adapter)
		require.Len(t, host.Devices, 1)
		assert.EqualValues(t, adapter, host.Devices[0].Backend)
		assert.Contains(t, host.Devices[0].CheckedAgainst, "never a physical card")
		assert.Equal(t, Passed, host.Devices[0].SelfTest)
		assert.NotEmpty(t, host.Devices[0].Ports[0].GIDs)

		machine.SetMemlockLimit(64 << 10)
		host = withFiles(t, nil).Host(ctx)
		require.Len(t, host.Problems, 1, adapter)
		assert.Equal(t, Memlock, host.Problems[0].Cause)
		assert.False(t, host.Usable())
	}
}

func TestTheLargeMessageIsUnseen(t *testing.T) {
	machine, _ := emulated(t, rconntest.MLX5)
	l, err := machine.Listen("tcp", ":7")
	require.NoError(t, err)
	client, err := machine.DialContext(t.Context(), "tcp", "192.0.2.1:7")
	require.NoError(t, err)
	server, err := l.Accept()
	require.NoError(t, err)
	defer server.Close()

	assert.InDelta(t, idleBuffers, rconn.MetricsOf(client).PinnedBytes, 1024)

	qp, proven := queuePairOf(client)
	assert.False(t, proven, "this fabric has no TCP")
	message := sendLargeMessage(t.Context(), qp, time.Minute)
	assert.Equal(t, &Message{Arrived: message.Arrived}, message)
	assert.InDelta(t, largestPacket, message.Arrived, 256, "the tables and the trunk's first frames share the window's page")
	_, err = client.Write([]byte("after"))
	require.NoError(t, err)
	assert.Empty(t, sendLargeMessage(t.Context(), qp, time.Minute).Error, "behind bytes that are not read yet")
	require.NoError(t, client.Close())
	seen, err := io.ReadAll(server)
	require.NoError(t, err)
	assert.Equal(t, "after", string(seen))
}

func TestCuresFromSysfs(t *testing.T) {
	const cm = "sys/class/misc/rdma_cm"
	opening := func(errno syscall.Errno) Problem {
		return withFiles(t, map[string]string{cm + "/dev": "10:122"}).whyNotOpened("rdma_cm", cm, &fs.PathError{Err: errno})
	}
	down := func(state string) Problem {
		return withFiles(t, map[string]string{"sys/class/infiniband/mthca0/ports/1/state": state}).whyDown(Device{Name: "mthca0"})
	}
	without := func(file, text string) Problem { return withFiles(t, map[string]string{file: text}).whyNoDevice() }
	for shell, problem := range map[string]Problem{
		"modprobe ib_uverbs":          without("sys/class/infiniband/mlx4_0/node_type", ""),
		"type rxe netdev 'a;b'":       without("proc/net/route", "Iface Destination\neth0 000200C0\na;b 00000000"),
		"rdma_cm c 10 122":            opening(syscall.ENOENT),
		"cgroup":                      opening(syscall.EPERM),
		"opensm":                      down("2: INIT"),
		"rdma link show mthca0":       down("1: DOWN"),
		"modprobe mlx5_ib":            without("sys/bus/pci/drivers/mlx5_core/0000:03:00.0", ""),
		"sudo modprobe rdma_rxe && s": without("sys/bus/pci/drivers/mlx5_core/bind", ""),
	} {
		assert.Contains(t, problem.Cure.Shell, shell)
		assert.NotContains(t, []string{problem.Cure.Advice, problem.Cure.Systemd, problem.Cure.Docker, problem.Cure.Kubernetes}, "", shell)
	}
}

func TestOnlyTheHostsRootIsExemptFromMemlock(t *testing.T) {
	for users, exempt := range map[string]bool{"   0   0 4294967295": true, "0 1000 1": false} {
		d := withFiles(t, map[string]string{"proc/self/status": "CapEff:\t0000000000004000\nCapBnd:\t0", "proc/self/uid_map": users})
		assert.Equal(t, exempt, d.allowance(64<<10, nil).problems()[0].Warning, users)
	}
}

func TestMTUs(t *testing.T) {
	for _, c := range []struct {
		message       Message
		mtu, peer     int
		endOfTheShell string
	}{
		{Message{Arrived: 4096}, 9000, 0, ""},
		{Message{Arrived: 4096}, 9000, 4200, ""},
		{Message{Arrived: 4096}, 1500, 1400, ""},
		{Message{Arrived: 4096}, 9000, 1500, "mtu 1500"},
		{Message{Arrived: 1024, Lost: 2048}, 9000, 0, "mtu 1500"},
		{Message{Arrived: 2048, Lost: 4096}, 9000, 0, "mtu 2144"},
	} {
		v := peerCheck{Peer: Peer{Message: &c.message, Route: Route{Interface: "eth0", MTU: c.mtu, PeerMTU: c.peer, roce: true}}}
		problems := v.checkMTU()
		require.Equal(t, c.endOfTheShell == "", len(problems) == 0, c)
		for _, problem := range problems {
			assert.True(t, strings.HasSuffix(problem.Cure.Shell, c.endOfTheShell), problem.Cure.Shell)
		}
	}
}
