package emulator_test

import (
	"context"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// forbidden are ways to get memory that a request for 8 bytes with some right
// must not reach. They return the region, and the offset to aim at.
var forbidden = map[string]func(e *end, right verbs.Access) (*verbs.MR, int){
	"another domain":   func(e *end, _ verbs.Access) (*verbs.MR, int) { return e.alloc(e.newPD(), everything), 0 },
	"past the end":     func(e *end, _ verbs.Access) (*verbs.MR, int) { return e.mr, memorySize },
	"before the start": func(e *end, _ verbs.Access) (*verbs.MR, int) { return e.mr, -8 },
	"across the end": func(e *end, _ verbs.Access) (*verbs.MR, int) {
		mr, err := e.pd.Alloc(7, everything) // the rest of its page is pinned too
		return closeAtEnd(e.t, mr, err), 0
	},
	"a closed region": func(e *end, _ verbs.Access) (*verbs.MR, int) {
		require.NoError(e.t, e.mr.Close())
		return e.mr, 0
	},
	"no such right": func(e *end, right verbs.Access) (*verbs.MR, int) {
		if right == verbs.LocalWrite {
			return e.alloc(e.pd, verbs.RemoteRead), 0
		}
		return e.alloc(e.pd, everything&^right), 0
	},
}

func TestRemoteKeysAreEnforced(t *testing.T) {
	rights := map[verbs.SendOp]verbs.Access{
		verbs.OpWrite: verbs.RemoteWrite, verbs.OpRead: verbs.RemoteRead, verbs.OpFetchAdd: verbs.RemoteAtomic,
	}
	onEachFamily(t, func(t *testing.T, family func() emulator.Family) {
		for name, aim := range forbidden {
			t.Run(name, func(t *testing.T) {
				for op, right := range rights {
					a, b := connected(t, family, verbs.RC)
					copy(a.mr.Bytes(), "original")
					mr, offset := aim(b, right)
					b.receive(1)
					a.send(verbs.SendRequest{Op: op, Segments: a.segments(0, 8), Remote: mr.Remote(offset), Add: 1})

					a.expect(verbs.RemoteAccessError)
					a.requireState(verbs.StateError)
					b.expectEvent(verbs.QPAccessError)
					b.expect(verbs.Flushed)
					assert.Equal(t, "original", string(a.mr.Bytes()[:8]))
					assert.Equal(t, make([]byte, len(mr.Bytes())), append([]byte{}, mr.Bytes()...))
				}
			})
		}
	})
}

func TestLocalKeysAreEnforced(t *testing.T) {
	onEachFamily(t, func(t *testing.T, family func() emulator.Family) {
		for name, aim := range forbidden {
			t.Run(name, func(t *testing.T) {
				a, b := connected(t, family, verbs.RC)
				mr, offset := aim(a, verbs.LocalWrite)
				a.send(verbs.SendRequest{Op: verbs.OpRead, Segments: []verbs.Segment{mr.Segment(offset, 8)}, Remote: b.mr.Remote(0)})
				a.expect(verbs.LocalProtectionError)
				b.requireState(verbs.StateReadyToSend)

				a, b = connected(t, family, verbs.RC)
				mr, offset = aim(b, verbs.LocalWrite)
				b.receive(1, mr.Segment(offset, 8))
				a.send(hello)
				b.expect(verbs.LocalProtectionError)
				a.expect(verbs.RemoteOperationError)
			})
		}
	})
}

func TestInvalidRequestsBreakTheConnection(t *testing.T) {
	onEachFamily(t, func(t *testing.T, family func() emulator.Family) {
		for name, test := range map[string]struct {
			op     verbs.SendOp
			adjust func(*settings)
		}{
			"the queue pair allows no writes": {verbs.OpWrite, func(s *settings) { s.init.Access = verbs.RemoteRead }},
			"the queue pair serves no reads":  {verbs.OpRead, func(s *settings) { s.recv.Reads = 0 }},
			"a region cannot be invalidated":  {verbs.OpSendInvalidate, func(*settings) {}},
		} {
			t.Run(name, func(t *testing.T) {
				a, b := connected(t, family, verbs.RC, test.adjust)
				a.send(verbs.SendRequest{Op: test.op, Segments: a.segments(0, 8), Remote: b.mr.Remote(0), Invalidate: b.mr.Remote(0).Key})
				a.expect(verbs.RemoteInvalidRequest)
				b.expectEvent(verbs.QPInvalidRequest)
			})
		}
		t.Run("a message is too long", func(t *testing.T) {
			a, b := connected(t, family, verbs.RC)
			b.receive(1, b.segments(0, 4)...)
			a.send(hello)
			b.expect(verbs.LocalLengthError)
			a.expect(verbs.RemoteInvalidRequest)
			assert.Zero(t, b.mr.Bytes()[4])
		})
	})
}

func TestEmptyWriteNeedsNoKey(t *testing.T) {
	onEachFamily(t, func(t *testing.T, family func() emulator.Family) {
		a, b := connected(t, family, verbs.RC)
		b.receive(1)
		a.send(verbs.SendRequest{Op: verbs.OpWriteImmediate, Immediate: 9})
		a.expect(verbs.Success)
		assert.EqualValues(t, 9, b.expect(verbs.Success).Immediate)
	})
}

func TestCQOverrunFailsTheQueuePair(t *testing.T) {
	onEachFamily(t, func(t *testing.T, family func() emulator.Family) {
		a, b := twoEnds(t, family)
		a.createQP(verbs.RC, nil)
		qp, err := b.pd.CreateQP(verbs.QPConfig{
			SendCQ: b.cq, RecvCQ: b.cq, OnEvent: b.onEvent,
			Capacity: verbs.Capacity{SendDepth: 1, SendSegments: 1, RecvDepth: 2*b.cq.Entries() + 8, RecvSegments: 1},
		})
		b.qp = closeAtEnd(t, qp, err)
		a.connectTo(b)
		b.connectTo(a)
		for range b.qp.Capacity().RecvDepth {
			b.receive(1)
		}
		sent := 0
		for state := verbs.StateReadyToSend; state != verbs.StateError; sent++ {
			require.LessOrEqual(t, sent, b.cq.Entries()+1, "the queue has no end")
			a.send(verbs.SendRequest{Op: verbs.OpSend})
			a.expect(verbs.Success)
			state, err = b.qp.State()
			require.NoError(t, err)
		}
		assert.Greater(t, sent, b.cq.Entries(), "it overran before it was full")
		b.expectEvent(verbs.QPFatal)
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		require.ErrorContains(t, b.cq.Wait(ctx), "overran")
	})
}

func TestMemlockCountsWholePagesAndRings(t *testing.T) {
	onEachFamily(t, func(t *testing.T, family func() emulator.Family) {
		a, _ := twoEnds(t, family)
		page, before := uint64(os.Getpagesize()), a.host.Usage()
		assert.Greater(t, before.PinnedBytes, uint64(memorySize), "the CQ's ring is not counted")

		a.host.SetMemlockLimit(before.PinnedBytes + page)
		mr, err := a.pd.Alloc(1, 0)
		require.NoError(t, err)
		_, err = a.pd.Alloc(1, 0)
		require.ErrorIs(t, err, verbs.ErrMemlock)
		_, err = a.device.CreateCQ(16)
		require.ErrorIs(t, err, verbs.ErrMemlock)
		_, err = a.pd.CreateSRQ(verbs.SRQConfig{Depth: 4, Segments: 1})
		require.ErrorIs(t, err, verbs.ErrMemlock)
		require.NoError(t, mr.Close())

		_, err = a.pd.CreateQP(verbs.QPConfig{SendCQ: a.cq, RecvCQ: a.cq, Capacity: verbs.Capacity{SendDepth: 2000, RecvDepth: 1}})
		require.ErrorIs(t, err, verbs.ErrMemlock)
		assert.Equal(t, before, a.host.Usage())
	})
}

func TestInlineLimit(t *testing.T) {
	onEachFamily(t, func(t *testing.T, family func() emulator.Family) {
		a, _ := twoEnds(t, family)
		a.host.SetInlineLimit(64)
		a.createQP(verbs.RC, nil)
		_, err := a.pd.CreateQP(verbs.QPConfig{SendCQ: a.cq, RecvCQ: a.cq, Capacity: verbs.Capacity{SendDepth: 1, Inline: 65}})
		require.ErrorIs(t, err, syscall.EINVAL)
	})
}

// shallow is an adapter whose send rings are shorter than the back end believes.
type (
	shallow        struct{ emulator.Family }
	shallowContext struct{ emulator.Context }
	shallowQP      struct{ emulator.QP }
)

func (s shallow) Open(private uverbs.Private) (emulator.Context, error) {
	opened, err := s.Family.Open(private)
	return shallowContext{opened}, err
}

func (s shallowContext) CreateQP(spec emulator.QPSpec, private uverbs.Private) (emulator.QP, error) {
	qp, err := s.Context.CreateQP(spec, private)
	return shallowQP{qp}, err
}

func (s shallowQP) Grant() emulator.Grant {
	grant := s.QP.Grant()
	grant.SendDepth = 2
	return grant
}

func TestSendsBeyondTheDepthFailTheQueuePair(t *testing.T) {
	a, _ := connected(t, func() emulator.Family { return shallow{mlx4.New()} }, verbs.RC)
	post := func(flags verbs.SendFlags) {
		_, err := a.qp.PostSend([]verbs.SendRequest{{Op: verbs.OpWrite, Flags: flags}})
		require.NoError(t, err)
	}
	for _, flags := range []verbs.SendFlags{0, verbs.Signaled, 0, 0} {
		post(flags)
	}
	a.requireState(verbs.StateReadyToSend)
	post(0)
	a.expectEvent(verbs.QPFatal)
}
