//go:build linux && amd64

package bridge

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

var remote = verbs.Remote{Address: 0x1122334455667788, Key: 0x99aabbcc}

func untagged(sends []emulator.Send) []emulator.Send {
	sends = slices.Clone(sends)
	for i := range sends {
		sends[i].Tag = emulator.Tag{}
	}
	return sends
}

func TestSendsReachTheAdapterAndComplete(t *testing.T) {
	forEach(t, bridgedCards, func(t *testing.T, c *card) {
		r := newRig(t, c)
		text := []byte("an inline message that is spread over three of irdma's quanta")
		segments := []verbs.Segment{r.mr.Segment(0, 100), r.mr.Segment(200, 1), r.mr.Segment(1000, 3000)}
		sent := r.send(
			verbs.SendRequest{ID: 1<<63 | 1, Op: verbs.OpSend, Flags: verbs.Signaled, Inline: text},
			verbs.SendRequest{ID: 2, Op: verbs.OpSendImmediate, Flags: verbs.Solicited, Immediate: 0x01020304, Segments: segments[:2]},
			verbs.SendRequest{ID: 3, Op: verbs.OpWrite, Flags: verbs.Signaled, Segments: segments, Remote: remote},
			verbs.SendRequest{ID: 4, Op: verbs.OpWriteImmediate, Immediate: 0x05060708, Inline: text[:9], Remote: remote},
			verbs.SendRequest{ID: 5, Op: verbs.OpRead, Flags: verbs.Signaled, Segments: segments[2:], Remote: remote},
		)
		assert.Equal(t, []emulator.Send{
			{Op: emulator.OpSend, Signaled: true, Inline: text},
			{Op: emulator.OpSendImmediate, Solicited: true, Immediate: 0x01020304, Segments: segments[:2]},
			{Op: emulator.OpWrite, Signaled: true, Segments: segments, Remote: remote},
			{Op: emulator.OpWriteImmediate, Immediate: 0x05060708, Inline: text[:9], Remote: remote},
			{Op: emulator.OpRead, Signaled: true, Segments: segments[2:], Remote: remote},
		}, untagged(sent))
		assert.Empty(t, r.poll())

		var got verbs.Completion
		for i, want := range []verbs.Completion{{ID: 1<<63 | 1, Kind: verbs.Sent}, {ID: 3, Kind: verbs.Written}, {ID: 5, Kind: verbs.Read}} {
			r.adapter.complete(emulator.Completion{Tag: sent[2*i].Tag, Op: sent[2*i].Op})
			got, want.QP = r.pollOne(), r.qp.Number()
			assert.Equal(t, want, verbs.Completion{ID: got.ID, Status: got.Status, QP: got.QP, Kind: got.Kind})
		}
		assert.EqualValues(t, 3000, got.Length)
	})
}

// mlx4 would take the empty segment for 2 GiB.
func TestReceivesReachTheAdapterAndComplete(t *testing.T) {
	forEach(t, []*card{e810, thor, connectX3}, func(t *testing.T, c *card) {
		r := newRig(t, c)
		segments := []verbs.Segment{r.mr.Segment(0, 100), r.mr.Segment(200, 1), r.mr.Segment(1000, 3000)}
		offered := r.offer(
			verbs.RecvRequest{ID: 1<<63 | 1, Segments: segments},
			verbs.RecvRequest{ID: 2, Segments: []verbs.Segment{segments[0], r.mr.Segment(100, 0), segments[1]}},
			verbs.RecvRequest{ID: 3, Segments: segments[2:]},
		)
		for i, want := range [][]verbs.Segment{segments, segments[:2], segments[2:]} {
			assert.Equal(t, want, offered[i].Segments)
		}
		r.adapter.complete(emulator.Completion{Receive: true, Tag: offered[0].Tag, Op: emulator.OpSendImmediate, Length: 77, Immediate: 0x01020304})
		r.adapter.complete(emulator.Completion{Receive: true, Tag: offered[1].Tag, Op: emulator.OpSend, Length: 101})
		r.adapter.complete(emulator.Completion{Receive: true, Tag: offered[2].Tag, Op: emulator.OpWriteImmediate, Length: 1 << 20, Immediate: 0xf5060708})
		got, qp := withoutSenders(r.poll()), r.qp.Number()
		require.Len(t, got, 3)
		send, write := verbs.Received, verbs.ReceivedWrite
		if c == e810 { // from rdma-core 44 to 51, its provider would call the write a send
			send, write = verbs.ReceivedEither, verbs.ReceivedEither
		}
		assert.Equal(t, []verbs.Completion{
			{ID: 1<<63 | 1, QP: qp, Kind: send, Length: 77, HasImmediate: true, Immediate: 0x01020304},
			{ID: 2, QP: qp, Kind: verbs.Received, Length: 101},
			{ID: 3, QP: qp, Kind: write, Length: 1 << 20, HasImmediate: true, Immediate: 0xf5060708},
		}, got)
	})
}

// withoutSenders clears what means something only for a datagram.
func withoutSenders(completions []verbs.Completion) []verbs.Completion {
	for i := range completions {
		completions[i].SourceQP, completions[i].PKeyIndex = 0, 0
	}
	return completions
}

// The chains are longer than what the bridge posts or polls in one call, and take each ring round.
func TestLongChainsKeepTheirOrder(t *testing.T) {
	forEach(t, bridgedCards, func(t *testing.T, c *card) {
		r := newRig(t, c)
		var id verbs.RequestID
		for range 25 {
			var sends []verbs.SendRequest
			var receives []verbs.RecvRequest
			for i := range 90 {
				id += 2
				sends = append(sends, verbs.SendRequest{ID: id, Op: verbs.OpSend, Flags: verbs.Signaled, Inline: slices.Repeat([]byte{byte(id)}, 1+i%64)})
				receives = append(receives, verbs.RecvRequest{ID: id + 1, Segments: []verbs.Segment{r.mr.Segment(int(id%4000), 1+i)}})
			}
			offered, sent := r.offer(receives...), r.send(sends...)
			var want, got []verbs.RequestID
			for i := range sends {
				require.Equal(t, sends[i].Inline, sent[i].Inline)
				require.Equal(t, receives[i].Segments, offered[i].Segments)
				r.adapter.complete(emulator.Completion{Tag: sent[i].Tag})
				r.adapter.complete(emulator.Completion{Tag: offered[i].Tag, Receive: true})
				want = append(want, sends[i].ID, receives[i].ID)
			}
			for _, completion := range r.poll() {
				got = append(got, completion.ID)
			}
			require.Equal(t, want, got)
		}
	})
}

// Providers use a first segment that is not there, whether it is left in our list or in their own.
func TestEmptyRequestsHaveNothingOfEarlierOnes(t *testing.T) {
	forEach(t, bridgedCards, func(t *testing.T, c *card) {
		r := newRig(t, c)
		segments := []verbs.Segment{r.mr.Segment(0, 100)}
		r.send(verbs.SendRequest{Op: verbs.OpWrite, Segments: segments, Remote: remote})
		assert.Empty(t, r.send(verbs.SendRequest{Op: verbs.OpWrite, Remote: remote})[0].Segments)

		for range 2 * r.qp.Capacity().RecvDepth {
			r.adapter.complete(emulator.Completion{Receive: true, Tag: r.offer(verbs.RecvRequest{Segments: segments})[0].Tag})
			r.pollOne()
		}
		assert.Empty(t, r.offer(verbs.RecvRequest{})[0].Segments)
	})
}

func TestAFailureHasItsStatusAndFlushesTheRest(t *testing.T) {
	forEach(t, bridgedCards, func(t *testing.T, c *card) {
		for _, status := range []verbs.Status{verbs.RemoteAccessError, verbs.RetriesExceeded} {
			r := newRig(t, c)
			sent := r.send(
				verbs.SendRequest{ID: 7, Op: verbs.OpWrite, Inline: []byte("x"), Remote: remote},
				verbs.SendRequest{ID: 8, Op: verbs.OpSend, Flags: verbs.Signaled},
			)
			r.adapter.complete(emulator.Completion{Tag: sent[0].Tag, Op: sent[0].Op, Status: status})
			var got []verbs.Completion
			for _, c := range r.poll() {
				got = append(got, verbs.Completion{ID: c.ID, Status: c.Status, QP: c.QP})
			}
			assert.Equal(t, []verbs.Completion{{ID: 7, Status: status, QP: r.qp.Number()}, {ID: 8, Status: verbs.Flushed, QP: r.qp.Number()}}, got)
		}
	})
}

func TestAFullQueueTakesWhatFitsAndMoreOnceItIsPolled(t *testing.T) {
	forEach(t, bridgedCards, func(t *testing.T, c *card) {
		r := newRig(t, c)
		sends := slices.Repeat([]verbs.SendRequest{{Op: verbs.OpSend, Flags: verbs.Signaled, Inline: make([]byte, 64)}}, 2000)
		posted, err := r.qp.PostSend(sends)
		require.ErrorIs(t, err, verbs.ErrQueueFull)
		assert.GreaterOrEqual(t, posted, r.qp.Capacity().SendDepth)
		sent := r.sent()
		require.Len(t, sent, posted)
		posted, err = r.qp.PostSend(sends[:1])
		require.ErrorIs(t, err, verbs.ErrQueueFull)
		assert.Zero(t, posted)
		r.adapter.complete(emulator.Completion{Tag: sent[0].Tag})
		r.adapter.complete(emulator.Completion{Tag: sent[1].Tag})
		require.Len(t, r.poll(), 2)
		r.send(sends[0])

		receives := slices.Repeat([]verbs.RecvRequest{{Segments: []verbs.Segment{r.mr.Segment(0, 1)}}}, 2000)
		posted, err = r.qp.PostRecv(receives)
		require.ErrorIs(t, err, verbs.ErrQueueFull)
		assert.GreaterOrEqual(t, posted, r.qp.Capacity().RecvDepth)
		offered := r.offered()
		require.Len(t, offered, posted)
		r.adapter.complete(emulator.Completion{Tag: offered[0].Tag, Receive: true})
		r.pollOne()
		r.offer(receives[0])
	})
}

func TestAttributesReachTheKernel(t *testing.T) {
	forEach(t, bridgedCards, func(t *testing.T, c *card) {
		r := newRig(t, c)
		port, err := r.device.QueryPort(1)
		require.NoError(t, err)
		assert.Equal(t, verbs.PortInfo{Active: true, MTU: verbs.MTU1024, Ethernet: true, GlobalOnly: true}, port)
		model := c.Model()
		assert.Equal(t, verbs.Limits{
			Ports: 1, QueuePairs: 1 << 15, QueueDepth: int(model.QueueDepth), Segments: int(model.Segments), CQEntries: int(model.CQEntries),
			ReadsIssued: 8, ReadsServed: 16,
		}, r.device.Limits())

		got, path := r.adapter.qp.modified, recvAttr.Path
		for i := range got {
			got[i].QPHandle, got[i].AttrMask = 0, 0 // libibverbs passes only the attributes that the mask has
		}
		assert.Equal(t, []uverbs.ModifyQPRequest{
			{QPState: uverbs.QPInit, PortNum: 1, PkeyIndex: initAttr.PKeyIndex, QPAccessFlags: uint32(initAttr.Access)},
			{
				QPState: uverbs.QPRTR, PathMTU: uint8(recvAttr.MTU), DestQPNum: uint32(recvAttr.PeerQP), RQPSN: uint32(recvAttr.PeerPSN),
				MinRNRTimer: recvAttr.RNRTimer, MaxDestRdAtomic: recvAttr.Reads,
				Dest: uverbs.QPDest{
					PortNum: 1, IsGlobal: 1, DGID: path.DestGID, SGIDIndex: path.SourceGIDIndex,
					FlowLabel: path.FlowLabel, HopLimit: path.HopLimit, TrafficClass: path.TrafficClass,
				},
			},
			{
				QPState: uverbs.QPRTS, SQPSN: uint32(sendAttr.PSN), Timeout: sendAttr.AckTimeout,
				RetryCnt: sendAttr.Retries, RNRRetry: sendAttr.RNRRetries, MaxRdAtomic: sendAttr.Reads,
			},
		}, got)
	})
}

// bnxt_re's provider refuses it with no errno.
func TestTooMuchInlineIsInvalidAndCanBeHalved(t *testing.T) {
	forEach(t, bridgedCards, func(t *testing.T, c *card) {
		r := newRig(t, c)
		config := verbs.QPConfig{SendCQ: r.cq, RecvCQ: r.cq, Capacity: capacity}
		config.Capacity.Inline = 256
		_, err := r.pd.CreateQP(config)
		require.ErrorIs(t, err, verbs.ErrInvalid)

		config.AcceptLessInline = true
		qp, err := r.pd.CreateQP(config)
		require.NoError(t, err)
		assert.Equal(t, 64, qp.Capacity().Inline)
		require.NoError(t, qp.Close())
	})
}
