package mthca

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
)

var huge = []driver.Segment{{Length: 1 << 31}}

func TestRefusedSendLeavesNoTrace(t *testing.T) {
	onEachKind(t, func(r *rig) {
		q := r.newQP()
		refuses := func(request driver.SendRequest, want error) {
			before := r.visible(&q.memory)
			posted, err := q.PostSend([]driver.SendRequest{request})
			require.ErrorIs(r, err, want)
			require.Zero(r, posted)
			require.Equal(r, before, r.visible(&q.memory))
		}
		refuses(driver.SendRequest{Op: driver.OpSendInvalidate}, driver.ErrNotOffered)
		refuses(driver.SendRequest{Op: driver.OpSend, Segments: huge}, driver.ErrInvalid)

		posted, err := q.PostSend([]driver.SendRequest{{}, {}, {Op: driver.OpSendInvalidate}, {}})
		require.ErrorIs(r, err, driver.ErrNotOffered)
		assert.Equal(r, 2, posted)
		assert.Equal(r, 1, r.rung)

		r.send(q, 3, 4, 5, 6, 7, 8)
		refuses(driver.SendRequest{}, driver.ErrQueueFull)
	})
}

func TestRefusedReceiveLeavesNoTrace(t *testing.T) {
	onEachKind(t, func(r *rig) {
		own, shared := r.newQP(), r.newSharingQP().srq
		for q, memory := range map[receiver]*queueMemory{own: &own.memory, shared: &shared.memory} {
			refuses := func(request driver.RecvRequest, want error) {
				before := r.visible(memory)
				posted, err := q.PostRecv([]driver.RecvRequest{request})
				require.ErrorIs(r, err, want)
				require.Zero(r, posted)
				require.Equal(r, before, r.visible(memory))
			}
			refuses(driver.RecvRequest{Segments: huge}, driver.ErrInvalid)
			_, err := q.PostRecv(make([]driver.RecvRequest, 9))
			require.ErrorIs(r, err, driver.ErrQueueFull)
			refuses(driver.RecvRequest{}, driver.ErrQueueFull)
		}
	})
}

func TestEmptySegmentsAreLeftOut(t *testing.T) {
	onEachKind(t, func(r *rig) {
		post := func(segments ...driver.Segment) []byte {
			q := r.newQP()
			_, err := q.PostSend([]driver.SendRequest{{Op: driver.OpSend, Segments: segments}})
			require.NoError(r, err)
			_, err = q.PostRecv([]driver.RecvRequest{{Segments: segments}})
			require.NoError(r, err)
			return q.memory.memory
		}
		some := driver.Segment{Address: 1, Length: 2, Key: 3}
		assert.Equal(r, post(some), post(driver.Segment{Address: 4, Key: 5}, some))
	})
}

func TestPostAndPollDoNotAllocate(t *testing.T) {
	onEachKind(t, func(r *rig) {
		q := r.newQP()
		r.doorbells = mmio.NewPage(r.mapping, nil)
		sends, receives := []driver.SendRequest{{Op: driver.OpSend, Inline: []byte("x")}}, make([]driver.RecvRequest, 1)
		completions, polled := make([]driver.Completion, 2), 0
		assert.Zero(r, testing.AllocsPerRun(99, func() {
			_, _ = q.PostSend(sends)
			_, _ = q.PostRecv(receives)
			r.complete(q, sent, q.send.offset(q.send.latest), 0)
			r.complete(q, received, q.recv.offset(q.recv.latest), 0)
			count, _ := r.cq.Poll(completions)
			polled += count
		}))
		assert.Equal(r, 200, polled)
	})
}
