package mlx5_test

import (
	"encoding/binary"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	emulated "github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/testutil/familytest"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// newHost returns one that must hold nothing when the test ends.
func newHost(t *testing.T, family emulator.Family) *emulator.Host {
	host, err := verbstest.Keep(emulator.NewFabric(), nil)(t).AddHost(family, netip.MustParseAddr("192.0.2.1"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.Zero(t, host.Usage()) })
	return host
}

// answering has the kernel put a word of its own choice in a response.
func answering(to uverbs.Command, offset int, value uint32) *familytest.Tap {
	return &familytest.Tap{Family: emulated.New(), After: func(cmd uverbs.Command, private *uverbs.Private) {
		if cmd == to {
			binary.NativeEndian.PutUint32(private.Response[offset:], value)
		}
	}}
}

func TestContextsThatMakeNoSense(t *testing.T) {
	const registerSize, registers, cqeVersion, uarsInPage = 4, 8, 44, 60
	for _, test := range []struct {
		offset int
		value  uint32
		want   string
	}{
		{cqeVersion, 2, "CQEs of version 2"},
		{registers, 0, "0 send registers"},
		{registers, 1 << 31, "2147483648 send registers"},
		{registers, 200, "mapping the doorbells"},
		{registerSize, 64, "of 64 bytes"},
		{registerSize, 384, "of 384 bytes"},
		{registerSize, 1024, "of 1024 bytes"},
		{uarsInPage, 1000, "1000 UARs in a page"},
	} {
		_, err := verbs.Host(uverbs.NewHost(newHost(t, answering(uverbs.CmdGetContext, test.offset, test.value)))).Open("mlx5_0")
		require.ErrorContains(t, err, test.want)
	}
}

func TestARegisterThatIsNotOurs(t *testing.T) {
	for _, index := range []uint32{2, 1000, 1 << 31} {
		rig := verbstest.Open(t, verbs.Host(uverbs.NewHost(newHost(t, answering(uverbs.CmdCreateQP, 0, index)))))
		_, err := rig.PD.CreateQP(rig.Config(verbs.QPConfig{}))
		require.ErrorContains(t, err, "which is not ours")
	}
}

func TestARefusedCommandLeavesNothingBehind(t *testing.T) {
	p := familytest.NewLoopback(t, emulated.New(), verbs.RC, false)
	p.Deliver(1, 0)
	before := p.Host.Usage()
	for cmd, try := range map[uverbs.Command]func() error{
		uverbs.CmdCreateCQ:  func() error { return failure(p.Device.CreateCQ(1)) },
		uverbs.CmdResizeCQ:  func() error { return p.Receives.Resize(100) },
		uverbs.CmdCreateQP:  func() error { return failure(p.PD.CreateQP(verbs.QPConfig{SendCQ: p.Sends, RecvCQ: p.Sends})) },
		uverbs.CmdModifyQP:  p.To.Reset,
		uverbs.CmdCreateSRQ: func() error { return failure(p.PD.CreateSRQ(verbs.SRQConfig{Depth: 1, Segments: 1})) },
		uverbs.CmdCreateAH:  func() error { return failure(p.PD.CreateAH(p.Path)) },
	} {
		p.Host.Refuse(cmd, syscall.EIO)
		require.ErrorIs(t, try(), syscall.EIO, "command %d", cmd)
		require.Equal(t, before, p.Host.Usage(), "command %d", cmd)
	}
	assert.Len(t, p.Drain(p.Receives), 1)
}

func failure[Object any](_ Object, err error) error { return err }

func TestCapacities(t *testing.T) {
	host := newHost(t, emulated.New())
	rig := verbstest.Open(t, verbs.Host(uverbs.NewHost(host)))
	for _, test := range []struct {
		kind      verbs.QPType
		want, got verbs.Capacity
		rings     int
	}{
		{verbs.RC, verbs.Capacity{SendSegments: 1}, verbs.Capacity{SendDepth: 1, SendSegments: 1, Inline: 12}, 64},
		{
			verbs.RC, verbs.Capacity{SendDepth: 31, SendSegments: 1, RecvDepth: 31, RecvSegments: 1, Inline: 192},
			verbs.Capacity{SendDepth: 32, SendSegments: 1, RecvDepth: 32, RecvSegments: 1, Inline: 204}, 8<<10 + 512,
		},
		{
			verbs.UC, verbs.Capacity{SendDepth: 6, SendSegments: 9, RecvDepth: 1},
			verbs.Capacity{SendDepth: 10, SendSegments: 9, RecvDepth: 4, RecvSegments: 1, Inline: 156}, 2<<10 + 64,
		},
		{verbs.UD, verbs.Capacity{SendDepth: 8, Inline: 940}, verbs.Capacity{SendDepth: 8, Inline: 940}, 8 << 10},
	} {
		config := rig.Config(verbs.QPConfig{Type: test.kind, Capacity: test.want})
		before := host.Usage().PinnedBytes
		qp := verbstest.Keep(rig.PD.CreateQP(config))(t)
		assert.Equal(t, test.got, qp.Capacity())
		page := os.Getpagesize()
		assert.EqualValues(t, (test.rings+page-1)/page*page, host.Usage().PinnedBytes-before, "%+v", test.want)
	}
}

func TestWhatIsBeyondTheAdapter(t *testing.T) {
	rig := verbstest.Open(t, verbs.Host(uverbs.NewHost(newHost(t, emulated.New()))))
	for want, capacity := range map[string]verbs.Capacity{
		"957 inline bytes; the most is 60 and 956":                  {Inline: 957},
		"a queue of 8193 sends of 256 bytes each; the most is 8192": {SendDepth: 8193, Inline: 192},
	} {
		_, err := rig.PD.CreateQP(rig.Config(verbs.QPConfig{Capacity: capacity}))
		require.ErrorIs(t, err, verbs.ErrInvalid)
		require.ErrorContains(t, err, want)
	}
	_, err := rig.PD.CreateQP(rig.Config(verbs.QPConfig{Type: verbs.RawPacket}))
	require.ErrorIs(t, err, verbs.ErrNotOffered)

	const maxReceives, maxSRQSlots = 24, 28
	rig = verbstest.Open(t, verbs.Host(uverbs.NewHost(newHost(t, answering(uverbs.CmdGetContext, maxReceives, 8)))))
	_, err = rig.PD.CreateQP(rig.Config(verbs.QPConfig{}))
	require.ErrorIs(t, err, verbs.ErrInvalid)
	require.ErrorContains(t, err, "16 receives of 2 segments; the most is 8 and 32")

	rig = verbstest.Open(t, verbs.Host(uverbs.NewHost(newHost(t, answering(uverbs.CmdGetContext, maxSRQSlots, 8)))))
	_, err = rig.PD.CreateSRQ(verbs.SRQConfig{Depth: 8, Segments: 1})
	require.ErrorIs(t, err, verbs.ErrInvalid)
	require.ErrorContains(t, err, "8 receives of 1 segments; the most is 7 and 31")
}

// There are more queue pairs than registers, and than one word of user indices. The
// adapter fails a send whose register is used out of turn.
func TestQueuePairsShareRegisters(t *testing.T) {
	rig := verbstest.Open(t, verbs.Host(uverbs.NewHost(newHost(t, emulated.New()))))
	config := verbs.QPConfig{SignalAll: true, SendCQ: verbstest.Keep(rig.Device.CreateCQ(8000))(t)}
	const pairs, each = 35, 16
	var ends []*verbstest.End
	for range pairs {
		a, b := rig.ConnectedEnds(config, config)
		ends = append(ends, a, b)
	}
	var posters sync.WaitGroup
	for i, end := range ends {
		posters.Go(func() {
			request := []verbs.SendRequest{{Op: verbs.OpWrite, Inline: make([]byte, 64), Remote: ends[i^1].Memory.Remote(0)}}
			for range each {
				assert.NoError(t, failure(end.PostSend(request)))
			}
		})
	}
	posters.Wait()
	for range len(ends) * each {
		ends[0].Next()
	}
}
