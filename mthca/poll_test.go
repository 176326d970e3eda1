package mthca

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	emulated "github.com/rdmaconn/rdmaconn/internal/emulator/mthca"
)

const retriesExceeded = 0x15 << 24

type ids = []driver.RequestID

func TestTavorFlushesAsFarAsItsEntryCounts(t *testing.T) {
	for counted, want := range map[uint32]ids{0: {2, 3}, 1: {2, 3, 4, 5}, 2: {2, 3, 4, 5, 6}, 0xffff: {2, 3, 4, 5, 6}} {
		r := newRig(t, emulated.NewTavor())
		q := r.newQP()
		r.send(q, 0, 0, 0, 0, 0) // so that the walk wraps
		r.complete(q, sent, q.send.offset(4), 0)
		r.drain()
		r.send(q, 1, 2, 3)
		r.send(q, 4, 5)
		r.send(q, 6)
		clear(q.memory.memory) // the walk must not depend on the ring

		r.complete(q, sendFails, q.send.offset(6), retriesExceeded|counted)
		flushed, statuses := r.drain()
		require.Equal(t, want, flushed)
		assert.Equal(t, driver.RetriesExceeded, statuses[0])
		for _, status := range statuses[1:] {
			assert.Equal(t, driver.Flushed, status)
		}
		assert.Equal(t, r.produced, r.cq.consumed)
	}
}

func TestOnlyTavorFlushesSeveralReceivesWithOneEntry(t *testing.T) {
	onEachKind(t, func(r *rig) {
		q := r.newQP()
		r.receive(q, 1, 2, 3)
		r.complete(q, recvFails, 0, syndromeFlushed<<24|1)
		flushed, _ := r.drain()
		assert.Equal(r, map[bool]ids{false: {1, 2}, true: {1}}[r.memFree], flushed)

		sharing := r.newSharingQP()
		r.receive(sharing.srq, 4, 5)
		r.complete(sharing, recvFails, 0, syndromeFlushed<<24|1)
		flushed, _ = r.drain()
		assert.Equal(r, ids{4}, flushed, "the other is not this queue pair's")
	})
}

func TestLastReceiveMayBeNamedAsTheOneBeforeTheFirst(t *testing.T) {
	onEachKind(t, func(r *rig) {
		q := r.newQP()
		r.receive(q, 0, 1, 2, 3, 4, 5, 6, 7)
		for slot := range uint32(7) {
			r.complete(q, received, q.recv.offset(slot), 0)
		}
		r.complete(q, recvFails, 1<<32-1, syndromeFlushed<<24)
		polled, _ := r.drain()
		assert.Equal(r, ids{0, 1, 2, 3, 4, 5, 6, 7}, polled)
	})
}

func TestBadEntryIsAnErrorAndChangesNoQueue(t *testing.T) {
	onEachKind(t, func(r *rig) {
		q, sharing := r.newQP(), r.newSharingQP()
		request, other := r.qpRequest(modest), r.newCQ()
		request.SendCQ, request.SendCQHandle = other, other.handle
		elsewhere := keep(r.CreateQP(request))(r).(*qp)
		r.send(q, 1)
		r.send(elsewhere, 9)
		r.receive(q, 2, 3)
		r.receive(sharing.srq, 4)

		for name, bad := range map[string]struct {
			q            *qp
			kind, offset uint32
		}{
			"an unknown QP":              {&qp{number: 7}, sent, q.send.start},
			"a send of another CQ":       {elsewhere, sent, elsewhere.send.start},
			"an unknown opcode":          {q, 0x7780_0000, q.send.start},
			"a send that was not posted": {q, sent, q.send.offset(1)},
			"a send before its ring":     {q, sendFails, 0},
			"a send beyond its ring":     {q, sent, q.send.end()},
			"a receive out of turn":      {q, received, q.recv.offset(1)},
			"a receive beyond its ring":  {q, recvFails, 1 << 31},
			"a free slot of an SRQ":      {sharing, received, sharing.srq.ring.offset(1)},
			"a slot beyond an SRQ":       {sharing, received, 1<<32 - 1},
		} {
			r.complete(bad.q, bad.kind, bad.offset, 0)
			count, err := r.cq.Poll(make([]driver.Completion, 4))
			require.ErrorIs(r, err, driver.ErrBadCompletion, name)
			require.Zero(r, count, name)
		}
		r.complete(q, sent, q.send.start, 0)
		r.complete(q, recvFails, 0, 0x77<<24)
		r.complete(sharing, received, 0, 0)
		polled, statuses := r.drain()
		assert.Equal(r, ids{1, 2, 4}, polled)
		assert.Equal(r, []driver.Status{driver.Success, driver.GeneralError, driver.Success}, statuses)
	})
}

func TestRandomEntriesCompleteNoRequestTwice(t *testing.T) {
	onEachKind(t, func(r *rig) {
		random, own, sharing := rand.New(rand.NewPCG(1, 2)), r.newQP(), r.newSharingQP()
		noReceives := keep(r.CreateQP(r.qpRequest(sharing.caps)))(r).(*qp)
		outstanding, completions, completed := map[driver.RequestID]bool{}, make([]driver.Completion, 32), 0
		for id := driver.RequestID(0); id < 15_000; id += 3 {
			sends, _ := own.PostSend([]driver.SendRequest{{ID: id}})
			receives, _ := own.PostRecv([]driver.RecvRequest{{ID: id + 1}})
			shared, _ := sharing.srq.PostRecv([]driver.RecvRequest{{ID: id + 2}})
			outstanding[id], outstanding[id+1], outstanding[id+2] = sends == 1, receives == 1, shared == 1

			kind := []uint32{sent, received, sendFails, recvFails, random.Uint32() &^ adaptersOwn}[random.IntN(5)]
			offset := uint32(random.Int32() << 1 >> random.IntN(32))
			r.complete([]*qp{own, sharing, noReceives}[random.IntN(3)], kind, offset, random.Uint32())
			count, _ := r.cq.Poll(completions)
			for _, c := range completions[:count] {
				require.True(r, outstanding[c.ID])
				outstanding[c.ID] = false
			}
			completed += count
			require.Equal(r, r.produced, r.cq.consumed)
		}
		assert.Greater(r, completed, 50)
	})
}
