package verbs_test

import (
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator/mthca"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func TestSelfTestNeedsAFullMembership(t *testing.T) {
	kernel := emulate(t, mthca.NewTavor())
	device, events := open(t, kernel).Device, make(chan verbs.Event, 2)
	device.Watch(func(e verbs.Event) { events <- e })

	require.NoError(t, kernel.SetPartition(0x8001))
	assert.Equal(t, verbs.Event{Type: verbs.PKeysChanged, Port: 1}, <-events)
	keys, err := device.PKeys(1)
	require.NoError(t, err)
	assert.Equal(t, []verbs.PKey{0x7fff, 0x8001, 0}, keys[:3])
	require.NoError(t, device.SelfTest(t.Context()))

	require.NoError(t, kernel.SetPartition(0x0001))
	err = device.SelfTest(t.Context())
	require.ErrorIs(t, err, verbs.ErrNoPort)
	require.NotErrorIs(t, err, verbs.ErrSelfTest)
	require.ErrorContains(t, err, "full member of no partition")
}

func TestPortThatNeedsAGRHGetsOne(t *testing.T) {
	kernel := emulate(t, mthca.NewArbel())
	kernel.RequireGRH()
	r := open(t, kernel)
	require.NoError(t, r.Device.SelfTest(t.Context()))
	require.ErrorContains(t, errorOf(r.PD.CreateAH(r.Path)), "must be Global")
}

// The kernel takes any LID, and any entry of the table. The packets are then lost.
func TestWrongPathOrPartitionCarriesNothing(t *testing.T) {
	const limited, full, unused = 0, 1, 2 // indexes
	for name, c := range map[string]struct {
		indexes [2]uint16
		change  func(*verbs.Path)
		want    verbs.Status
	}{
		"full members":        {[2]uint16{full, full}, func(*verbs.Path) {}, verbs.Success},
		"limited members":     {[2]uint16{limited, limited}, func(*verbs.Path) {}, verbs.RetriesExceeded},
		"two partitions":      {[2]uint16{full, limited}, func(*verbs.Path) {}, verbs.RetriesExceeded},
		"no partition":        {[2]uint16{unused, unused}, func(*verbs.Path) {}, verbs.RetriesExceeded},
		"nobody's LID":        {[2]uint16{full, full}, func(p *verbs.Path) { p.DestLID += 2 }, verbs.RetriesExceeded},
		"another source LID":  {[2]uint16{full, full}, func(p *verbs.Path) { p.SourcePathBits = 1 }, verbs.RetriesExceeded},
		"a GID not the LID's": {[2]uint16{full, full}, func(p *verbs.Path) { p.Global = true }, verbs.RetriesExceeded},
	} {
		synctest.Test(t, func(t *testing.T) {
			kernel := emulate(t, mthca.NewArbel())
			require.NoError(t, kernel.SetPartition(0x8001))
			r := open(t, kernel)
			ends := []*verbstest.End{r.NewEnd(verbs.QPConfig{SignalAll: true}), r.NewEnd(verbs.QPConfig{})}
			path := r.Path
			c.change(&path)
			for i, end := range ends {
				require.ErrorIs(t, end.Init(verbs.InitAttr{Port: 1, PKeyIndex: 8}), syscall.EINVAL)
				require.NoError(t, end.Init(verbs.InitAttr{Port: 1, PKeyIndex: c.indexes[i], Access: verbs.RemoteWrite}))
				require.ErrorIs(t, end.ReadyToReceive(verbs.RecvAttr{Path: path, MTU: verbs.MTU4096}), syscall.EINVAL)
				require.NoError(t, end.ReadyToReceive(verbs.RecvAttr{Path: path, MTU: verbs.MTU2048, PeerQP: ends[1-i].Number()}))
				require.NoError(t, end.ReadyToSend(verbs.SendAttr{AckTimeout: 10}))
			}
			ends[0].Send(verbs.SendRequest{Op: verbs.OpWrite, Inline: []byte{1}, Remote: ends[1].Memory.Remote(0)})
			assert.Equal(t, c.want, verbstest.Next(t, ends[0].CQ).Status, name)
			assert.Equal(t, c.want == verbs.Success, ends[1].Memory.Bytes()[0] == 1, name)
		})
	}
}
