package mthca_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mthca"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/testutil/familytest"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A meddled adapter has a test between it and the back end's doorbells.
type meddled struct {
	emulator.Family
	emulator.Context
	// rings are those of the first queue pair.
	rings  []byte
	meddle func(doorbell []byte)
}

func (m *meddled) Open(private uverbs.Private) (_ emulator.Context, err error) {
	m.Context, err = m.Family.Open(private)
	return m, err
}

func (m *meddled) MapRegisters(offset uint64, size int) (emulator.OnStore, error) {
	onStore, err := m.Context.MapRegisters(offset, size)
	return func(offset int, stored []byte) {
		if m.meddle != nil && offset == 0x10 {
			m.meddle(stored)
		}
		onStore(offset, stored)
	}, err
}

func (m *meddled) CreateQP(spec emulator.QPSpec, private uverbs.Private) (emulator.QP, error) {
	if m.rings == nil {
		m.rings, _ = spec.Regions.Read(spec.PD, *uverbs.View[uint32](private.Request), 0, depth*slot)
	}
	return m.Context.CreateQP(spec, private)
}

// The first queue pair has only a send ring, of this shape.
const depth, slot = 4, 64

func onEachKind(t *testing.T, test func(*testing.T, emulator.Family)) {
	t.Run("Tavor", func(t *testing.T) { test(t, mthca.NewTavor()) })
	t.Run("Arbel", func(t *testing.T) { test(t, mthca.NewArbel()) })
}

func open(t *testing.T, family emulator.Family) *verbstest.Rig {
	host, err := verbstest.Keep(emulator.NewFabric(), nil)(t).AddHost(family, netip.MustParseAddr("192.0.2.1"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.Zero(t, host.Usage()) })
	return verbstest.Open(t, verbs.Host(uverbs.NewHost(host)))
}

func TestTraffic(t *testing.T) { onEachKind(t, familytest.Traffic) }

func TestArbelArming(t *testing.T) { familytest.Arming(t, mthca.NewArbel(), 8) }

func TestMistakesInABatchFailItsRequest(t *testing.T) {
	const lastSlot = (depth - 1) * slot // it leads to the first
	onEachKind(t, func(t *testing.T, family emulator.Family) {
		for name, mistake := range map[string]struct {
			make   func(doorbell, rings []byte)
			failed int
		}{
			"none":                                   {func(_, _ []byte) {}, 2},
			"the doorbell's place":                   {func(doorbell, _ []byte) { doorbell[2]++ }, 0},
			"the doorbell's opcode":                  {func(doorbell, _ []byte) { doorbell[3]++ }, 0},
			"the doorbell's fence":                   {func(doorbell, _ []byte) { doorbell[3] ^= 0x20 }, 0},
			"the doorbell's size":                    {func(doorbell, _ []byte) { doorbell[7]++ }, 0},
			"a first link that awaits no doorbell":   {func(_, rings []byte) { rings[lastSlot+7] &^= 0x80 }, 0},
			"a link to the wrong slot":               {func(_, rings []byte) { rings[3] ^= 0x80 }, 1},
			"a link with a size beyond the slot":     {func(_, rings []byte) { rings[7] |= 0x08 }, 1},
			"an inline count beyond the descriptor":  {func(_, rings []byte) { rings[slot+35] = 13 }, 1},
			"a descriptor without its constant flag": {func(_, rings []byte) { rings[slot+11] &^= 1 }, 1},
		} {
			t.Run(name, func(t *testing.T) {
				adapter := &meddled{Family: family}
				adapter.meddle = func(doorbell []byte) { mistake.make(doorbell, adapter.rings) }
				a, b := open(t, adapter).ConnectedEnds(verbs.QPConfig{SignalAll: true, Capacity: verbs.Capacity{SendDepth: depth, Inline: 1}}, verbs.QPConfig{})
				a.Send(slices.Repeat([]verbs.SendRequest{{Op: verbs.OpWrite, Inline: []byte{1}, Remote: b.Memory.Remote(0)}}, 2)...)
				for range mistake.failed {
					a.Next()
				}
				if mistake.failed < 2 {
					assert.Equal(t, verbs.LocalOperationError, verbstest.Next(t, a.CQ).Status)
				}
			})
		}
	})
}

func TestChainsLongerThanADoorbellCountsArrive(t *testing.T) {
	onEachKind(t, func(t *testing.T, family emulator.Family) {
		const length = 512 // the whole ring
		r := open(t, family)
		config := verbs.QPConfig{Capacity: verbs.Capacity{SendDepth: length, RecvDepth: length, RecvSegments: 1}}
		a, b := r.ConnectedEnds(config, config)
		sends, receives := make([]verbs.SendRequest, length), make([]verbs.RecvRequest, length)
		for i := range length {
			sends[i] = verbs.SendRequest{Op: verbs.OpSendImmediate, Immediate: uint32(i)}
			receives[i].ID = verbs.RequestID(i)
		}
		sends[length-1].Flags = verbs.Signaled
		for range 2 {
			_, err := b.PostRecv(receives)
			require.NoError(t, err)
			a.Send(sends...)
			a.Next()
			for i := range length {
				received := b.Next()
				require.EqualValues(t, i, received.ID)
				require.EqualValues(t, i, received.Immediate)
			}
		}
	})
}

// A CQ of three entries would overrun if a Tavor wrote one for each request.
func TestTavorReportsAFailedQueueInOneEntry(t *testing.T) {
	r := open(t, mthca.NewTavor())
	cq := verbstest.Keep(r.Device.CreateCQ(3))(t)
	a, _ := r.ConnectedEnds(verbs.QPConfig{SendCQ: cq}, verbs.QPConfig{})
	for id := range verbs.RequestID(5) {
		a.Receive(10 + id)
	}
	for id := verbs.RequestID(0); id < 10; id += 2 { // the peer has no receive, so these wait
		a.Send(verbs.SendRequest{ID: id, Op: verbs.OpSend}, verbs.SendRequest{ID: id + 1, Op: verbs.OpSend})
	}
	require.NoError(t, a.Fail())
	a.Send(verbs.SendRequest{ID: 15, Op: verbs.OpSend})
	for id := range verbs.RequestID(16) {
		require.Equal(t, verbs.Completion{ID: id, Status: verbs.Flushed, QP: a.Number()}, verbstest.Next(t, cq))
	}
}

func TestRingsOfOneSlotWork(t *testing.T) {
	onEachKind(t, func(t *testing.T, family emulator.Family) {
		config := verbs.QPConfig{SignalAll: true, Capacity: verbs.Capacity{SendDepth: 1, RecvDepth: 1}}
		a, b := open(t, family).ConnectedEnds(config, config)
		for id := range verbs.RequestID(3) {
			b.Receive(id)
			a.Send(verbs.SendRequest{ID: id, Op: verbs.OpSend})
			require.Equal(t, id, a.Next().ID)
			require.Equal(t, id, b.Next().ID)
		}
	})
}
