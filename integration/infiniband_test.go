package integration

import (
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/rconntest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func onSubnet(t *testing.T, from, to rconntest.Adapter) twoHosts {
	b := twoHosts{fabric: rconntest.NewFabric()}
	closeAtEnd(t, b.fabric)
	var err error
	b.server, err = b.fabric.AddInfiniBandHost(to, netip.MustParseAddr("192.0.2.1"))
	require.NoError(t, err)
	b.client, err = b.fabric.AddInfiniBandHost(from, netip.MustParseAddr("192.0.2.2"))
	require.NoError(t, err)
	b.network = emulatedNetwork(b.client, b.server)
	return b
}

func managerOf(t *testing.T, host *rconntest.Host) *cm.Manager {
	manager, err := cm.Open(host.Verbs())
	require.NoError(t, err)
	closeAtEnd(t, manager)
	return manager
}

func (b twoHosts) partition(t *testing.T, client, server verbs.PKey) {
	require.NoError(t, b.client.SetPartition(client))
	require.NoError(t, b.server.SetPartition(server))
}

func TestInfiniBandStreamsBetweenUnlikeAdapters(t *testing.T) {
	for from, to := range map[rconntest.Adapter]rconntest.Adapter{
		rconntest.MLX4: rconntest.MTHCATavor, rconntest.MTHCATavor: rconntest.MTHCA,
		rconntest.MTHCA: rconntest.MLX5, rconntest.MLX5: rconntest.MLX4,
	} {
		t.Run(string(from+" to "+to), func(t *testing.T) {
			b := onSubnet(t, from, to)
			b.partition(t, 0x8005, 0x8005)
			client, server := b.pair(t)
			requireHashedTransfer(t, client, server, 1<<20)
		})
	}
}

func TestInfiniBandQueuePairsGetThePathRecord(t *testing.T) {
	for _, global := range []bool{false, true} {
		b := onSubnet(t, rconntest.MLX4, rconntest.MTHCA)
		b.partition(t, 0x0005, 0x8005) // one full member is enough
		if global {
			kernelOf(b.client).RequireGRH()
		}
		client, server := connectRaw(t, managerOf(t, b.client), listenRaw(t, managerOf(t, b.server), b.host))
		for end, peer := range map[*rawEnd]*rawEnd{client: server, server: client} {
			port, err := peer.device.QueryPort(1)
			require.NoError(t, err)
			want := verbs.Path{Port: 1, DestLID: port.LID, ServiceLevel: 1, StaticRate: 3}
			if global {
				gids, err := peer.device.GIDs(1)
				require.NoError(t, err)
				want.Global, want.DestGID, want.HopLimit = true, gids[0].GID, 64
			}
			info, err := end.qp.Query()
			require.NoError(t, err)
			assert.Equal(t, want, info.Recv.Path)
			assert.Equal(t, verbs.MTU2048, info.Recv.MTU, "the smaller port's")
			assert.EqualValues(t, 1, info.Init.PKeyIndex)

			end.send(verbs.SendRequest{Op: verbs.OpWrite, Flags: verbs.Signaled, Inline: []byte{1}, Remote: peer.memory.Remote(0)})
			assert.Equal(t, verbs.Success, end.completion().Status)
		}
	}
}

func TestInfiniBandSaysWhyThereIsNoRoute(t *testing.T) {
	for complaint, spoil := range map[string]func(twoHosts){
		"no route to host":          func(b twoHosts) { b.partition(t, 0x8001, 0x8002) },
		"one must be a full member": func(b twoHosts) { b.partition(t, 0x0001, 0x0001) },
		"no InfiniBand subnet manager": func(b twoHosts) {
			kernelOf(b.client).RefuseCM(uverbs.CMResolveRoute, syscall.EAGAIN)
		},
	} {
		b := onSubnet(t, rconntest.MTHCA, rconntest.MTHCA)
		spoil(b)
		_, err := managerOf(t, b.client).Resolve(bounded(t), netip.AddrPort{}, netip.AddrPortFrom(b.server.Addr(), 1), cm.PathOptions{})
		require.ErrorIs(t, err, cm.ErrNoRoute)
		require.ErrorContains(t, err, complaint)
	}
}

func TestInfiniBandPortLeavesThePartitionDuringADial(t *testing.T) {
	b := onSubnet(t, rconntest.MTHCA, rconntest.MTHCA)
	b.partition(t, 0x8001, 0x8001)
	outgoing, end := resolveRaw(t, managerOf(t, b.client), netip.AddrPortFrom(b.server.Addr(), 1))
	require.NoError(t, b.client.SetPartition(0x8002))
	for _, err := range []error{outgoing.Request(nil), outgoing.Attach(end.qp)} {
		require.ErrorIs(t, err, cm.ErrNoRoute)
		require.ErrorContains(t, err, "not in the partition")
	}
}

func TestInfiniBandAndRoCEDoNotMeet(t *testing.T) {
	b := newTwoHosts(t, rconntest.MLX4, rconntest.MTHCA)
	_, err := b.dial(bounded(t), "tcp", b.listener(t).Addr().String())
	var reason *fallback.Reason
	require.ErrorAs(t, err, &reason)
	assert.Equal(t, fallback.NoRoute, reason.Cause)

	require.ErrorContains(t, b.client.SetPartition(0x8001), "not on InfiniBand")
	require.ErrorContains(t, b.server.SetPartition(0x8000), "names no partition")
	_, err = b.fabric.AddInfiniBandHost(rconntest.QLNXR, netip.MustParseAddr("192.0.2.3"))
	require.ErrorContains(t, err, "cannot be on InfiniBand")
}
