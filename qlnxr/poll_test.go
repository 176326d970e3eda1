package qlnxr

import (
	"math"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
)

type statuses = map[driver.RequestID]driver.Status

// sendFour posts requests 1 to 4, of which the odd ones are signalled.
func (r *rig) sendFour() {
	r.send(
		driver.SendRequest{ID: 1, Op: driver.OpRead, Segments: segments, Flags: driver.Signaled},
		driver.SendRequest{ID: 2},
		driver.SendRequest{ID: 3, Op: driver.OpSend, Flags: driver.Signaled},
		driver.SendRequest{ID: 4},
	)
	r.takeStores()
}

func TestOneEntryEndsManySendsAndStaysUntilDrained(t *testing.T) {
	r := newRig(t, linuxKernel())
	r.sendFour()
	r.write(entry{first: 3})
	assert.Equal(t, []driver.Completion{{ID: 1, QP: testQPNumber, Kind: driver.Read, Length: 8}}, r.poll(1))
	assert.Empty(t, r.takeStores())
	assert.Equal(t, []driver.Completion{{ID: 3, QP: testQPNumber, Kind: driver.Sent}}, r.poll(4))
	assert.Equal(t, []string{store(0x260, "0700 00 01 01000000")}, r.takeStores())
	assertStarts(t, "0700 00 01 01000000", r.pages[cqRecovery])
	assert.Empty(t, r.poll(4))
	assert.Empty(t, r.takeStores())
}

func TestOnlyTheLastSendOfAnEntryFails(t *testing.T) {
	r := newRig(t, linuxKernel())
	r.sendFour()
	r.write(entry{first: 4, status: 7})
	assert.Equal(t, statuses{1: driver.Success, 3: driver.Success}, ends(r.poll(2)))
	assert.Equal(t, statuses{4: driver.RemoteAccessError}, ends(r.poll(2)))
}

func TestFlushesAreCumulative(t *testing.T) {
	r := newRig(t, linuxKernel())
	r.sendFour()
	r.receive(r.qp, 5, 6, 7)
	r.write(entry{first: 4, status: 11})
	r.write(entry{first: 4, status: 11})
	r.write(entry{kind: typeRecv, count: 3, status: 7})
	const f = driver.Flushed
	assert.Equal(t, statuses{1: f, 2: f, 3: f, 4: f, 5: f}, ends(r.poll(5)))
	assert.Equal(t, statuses{6: f, 7: f}, ends(r.poll(5)))
	assert.EqualValues(t, 3, r.cq.consumed)
}

func TestReceiveCompletions(t *testing.T) {
	r := newRig(t, linuxKernel())
	r.receive(r.qp, 1, 2, 3, 4, 5)
	for _, flags := range []uint8{0, 0x10, 0x30, 0x08} {
		r.write(entry{kind: typeRecv, flags: flags, word: 77, length: 9})
	}
	r.write(entry{kind: typeRecv, flags: 0x10, word: 77, length: 9, status: 2})
	assert.Equal(t, []driver.Completion{
		{ID: 1, QP: testQPNumber, Kind: driver.Received, Length: 9},
		{ID: 2, QP: testQPNumber, Kind: driver.Received, Length: 9, HasImmediate: true, Immediate: 77},
		{ID: 3, QP: testQPNumber, Kind: driver.ReceivedWrite, Length: 9, HasImmediate: true, Immediate: 77},
		{ID: 4, QP: testQPNumber, Kind: driver.Received, Length: 9, HasInvalidated: true, Invalidated: 77},
		{ID: 5, QP: testQPNumber, Kind: driver.Received, Status: driver.LocalLengthError, VendorError: 2},
	}, r.poll(8))
}

func TestAnXRCEntryNamesItsSRQ(t *testing.T) {
	r := newRig(t, linuxKernel())
	shared := r.newSRQ(&driver.XRCTarget{CQ: r.cq})
	r.receive(shared, 8, 9)
	r.write(entry{kind: typeXRC, handle: 0x99, count: uint16(shared.Number()), first: 8, length: 3})
	assert.Equal(t, []driver.Completion{{ID: 8, QP: 0x99, Kind: driver.Received, Length: 3}}, r.poll(2))

	r.write(entry{kind: typeXRC, handle: 0x99, count: uint16(shared.Number()), first: 9})
	require.NoError(t, shared.Destroy())
	r.receive(r.newSRQ(&driver.XRCTarget{CQ: r.cq}), 10)
	assert.Empty(t, r.poll(2), "the entry belongs to the last SRQ with this number")
}

func TestEntriesOfADestroyedQueuePairAreDropped(t *testing.T) {
	r := newRig(t, linuxKernel())
	shared := r.newSRQ(nil)
	doomed := r.newQP(func(request *driver.QPRequest) { request.SRQ = shared })
	r.receive(shared, 1, 2)
	r.receive(r.qp, 3)
	r.write(entry{kind: typeSRQ, handle: doomed.handle, first: 1})
	assert.Equal(t, statuses{1: driver.Success}, ends(r.poll(4)))

	r.write(entry{kind: typeSRQ, handle: doomed.handle, first: 2})
	require.NoError(t, doomed.Destroy())
	r.write(entry{handle: doomed.handle, status: 11}) // a late flush
	r.write(entry{kind: typeRecv})
	assert.Equal(t, statuses{3: driver.Success}, ends(r.poll(4)))
	r.receive(shared, 4, 5) // for which there is room only if 2 was given back
}

func TestPollsRepeatTheArmUntilItsEventIsRead(t *testing.T) {
	r := newRig(t, linuxKernel())
	r.receive(r.qp, 1, 2)
	r.takeStores()
	require.NoError(t, r.cq.Arm(true))
	require.NoError(t, r.cq.Arm(false))
	r.write(entry{kind: typeRecv})
	r.poll(1)
	r.cq.EventRead()
	r.write(entry{kind: typeRecv})
	r.poll(1)
	assert.Equal(t, []string{
		store(0x260, "0700 08 01 00000000"), store(0x260, "0700 10 01 00000000"),
		store(0x260, "0700 10 01 01000000"), store(0x260, "0700 00 01 02000000"),
	}, r.takeStores())
}

func TestASenselessEntryIsAnErrorAndBlocksNothing(t *testing.T) {
	for name, c := range map[string]struct {
		bad  func(*rig) entry
		want string
	}{
		"unknown handle":      {func(*rig) entry { return entry{handle: 0x7f0000001000} }, "no queue pair has the handle"},
		"send not posted":     {func(*rig) entry { return entry{first: 5} }, "ends at send 5"},
		"send retired":        {func(*rig) entry { return entry{first: 0} }, "ends at send 0"},
		"failure of no send":  {func(*rig) entry { return entry{first: 1, status: 4} }, "ends at send 1"},
		"receive not posted":  {func(*rig) entry { return entry{kind: typeRecv} }, "ends at receive 1"},
		"flush past the head": {func(*rig) entry { return entry{kind: typeRecv, status: 7, count: 2} }, "ends at receive 2"},
		"no SRQ":              {func(*rig) entry { return entry{kind: typeSRQ} }, "no shared receive"},
		"unknown XRC SRQ":     {func(*rig) entry { return entry{kind: typeXRC, count: 3} }, "no shared receive"},
		"empty SRQ": {func(r *rig) entry {
			return entry{kind: typeSRQ, handle: r.newQP(func(q *driver.QPRequest) { q.SRQ = r.newSRQ(nil) }).handle}
		}, "no shared receive"},
		"wrong CQ": {func(r *rig) entry {
			return entry{handle: r.newQP(func(q *driver.QPRequest) { q.SendCQ = r.newCQ() }).handle}
		}, "wrong CQ"},
	} {
		r := newRig(t, linuxKernel())
		r.sendFour()
		r.write(entry{first: 1})
		r.write(c.bad(r))
		r.write(entry{first: 3})
		count, err := r.cq.Poll(make([]driver.Completion, 4))
		require.ErrorIs(t, err, driver.ErrBadCompletion, name)
		require.ErrorContains(t, err, c.want, name)
		assert.Equal(t, 1, count, name)
		assert.Equal(t, statuses{3: driver.Success}, ends(r.poll(4)), name)
	}
}

func TestAnUnknownStatusIsAnErrorAndEndsItsRequest(t *testing.T) {
	r := newRig(t, linuxKernel())
	shared := r.newSRQ(nil)
	user := r.newQP(func(request *driver.QPRequest) { request.SRQ = shared })
	r.send(driver.SendRequest{ID: 1})
	r.receive(r.qp, 1)
	r.receive(shared, 1)
	for _, e := range []entry{{first: 1, status: 13}, {kind: typeRecv, status: 8}, {kind: typeSRQ, handle: user.handle, first: 1, status: 255}} {
		r.write(e)
		completions := make([]driver.Completion, 2)
		count, err := r.cq.Poll(completions)
		require.ErrorIs(t, err, driver.ErrBadCompletion)
		assert.Equal(t, statuses{1: driver.GeneralError}, ends(completions[:count]))
		assert.EqualValues(t, e.status, completions[0].VendorError)
	}
}

// FuzzPoll checks that no bytes from the adapter cause a panic, a hang, or more
// completions than there were requests.
func FuzzPoll(f *testing.F) {
	f.Add(unhex("0300000000000000 0100000000000000 0000000000000000 00000000 0000 01 00"))
	f.Add(unhex("0000000000000000 0100000000000000 0000000000000000 00000000 ffff 03 07"))
	f.Add(unhex("0000000000000000 0200000000000000 0000000000000000 00000000 0600 3f 00"))
	f.Fuzz(func(t *testing.T, entries []byte) {
		r := newRig(t, linuxKernel())
		shared := r.newSRQ(&driver.XRCTarget{CQ: r.cq})
		user := r.newQP(func(request *driver.QPRequest) { request.SRQ = shared })
		r.sendFour()
		r.receive(r.qp, 5, 6)
		r.receive(shared, 7)
		copy(r.cq.next.memory, entries)
		total := 0
		for range 200 {
			count, _ := r.cq.Poll(make([]driver.Completion, 3))
			total += count
		}
		assert.LessOrEqual(t, total, 7)
		assert.NoError(t, user.Destroy())
	})
}

func TestPostsAndPollsRunTogetherAcrossEveryWrap(t *testing.T) {
	const total = 5000
	k := linuxKernel()
	k.quiet = true
	r := newRig(t, k)
	const start = math.MaxUint32 - total/2
	r.qp.send.posted.publish(start)
	r.qp.send.retired.publish(start)
	r.cq.consumed = start

	var poster sync.WaitGroup
	defer poster.Wait()
	poster.Go(func() {
		for id := driver.RequestID(0); id < total && !t.Failed(); runtime.Gosched() {
			count, _ := r.qp.PostSend([]driver.SendRequest{{ID: id, Flags: driver.Signaled}})
			id += driver.RequestID(count)
		}
	})
	for next := driver.RequestID(0); next < total; runtime.Gosched() {
		r.write(entry{first: uint64(uint16(r.qp.send.posted.load()))})
		for _, c := range r.poll(testDepth + 1) {
			require.Equal(t, next, c.ID)
			next++
		}
	}
}

// roundTrip returns a function that posts and completes a 64-byte inline send.
func roundTrip(t testing.TB, options Options) (*rig, func()) {
	k := linuxKernel()
	k.quiet = true
	r := newRig(t, k, options)
	sends := []driver.SendRequest{{Op: driver.OpSend, Flags: driver.Signaled, Inline: make([]byte, 64)}}
	completions := make([]driver.Completion, 1)
	return r, func() {
		_, err := r.qp.PostSend(sends)
		r.write(entry{first: uint64(uint16(r.qp.send.posted.load()))})
		if count, _ := r.cq.Poll(completions); count != 1 || err != nil {
			t.Fatal("the send did not complete: ", err)
		}
	}
}

func TestTheDataPathAllocatesNothing(t *testing.T) {
	for _, options := range []Options{{}, {DPM: true, EDPM: true}} {
		r, inline := roundTrip(t, options)
		shared := r.newSRQ(nil)
		user := r.newQP(func(request *driver.QPRequest) { request.SRQ = shared })
		reads, recvs := []driver.SendRequest{{Op: driver.OpRead, Segments: segments}}, []driver.RecvRequest{{Segments: segments}}
		completions := make([]driver.Completion, 4)
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			inline()
			_, _ = r.qp.PostSend(reads)
			_, _ = r.qp.PostRecv(recvs)
			_, _ = shared.PostRecv(recvs)
			_ = r.cq.Arm(false)
			r.write(entry{first: uint64(r.qp.send.posted.load())})
			r.write(entry{kind: typeRecv})
			r.write(entry{kind: typeSRQ, handle: user.handle})
			if count, err := r.cq.Poll(completions); count != 2 || err != nil {
				t.Fatal("the receives did not complete: ", err)
			}
		}))
	}
}

func BenchmarkPostAndPoll(b *testing.B) {
	for name, options := range map[string]Options{"doorbell": {}, "EDPM": {EDPM: true}} {
		b.Run(name, func(b *testing.B) {
			_, inline := roundTrip(b, options)
			b.ReportAllocs()
			for b.Loop() {
				inline()
			}
		})
	}
}
