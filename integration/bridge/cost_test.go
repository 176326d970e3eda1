//go:build linux && amd64

package bridge

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A round posts one signalled inline send and polls its completion. Registers are plain
// memory and completions are written beforehand, as in package oracle.
const (
	roundsInBatch = cqEntries
	payloadSize   = 64
)

var contestCapacity = verbs.Capacity{SendDepth: 64, RecvDepth: 1, SendSegments: 1, RecvSegments: 1, Inline: payloadSize}

// A contest is a card, and how far apart its names for two sends are.
type contest struct {
	*card
	tagStep uint32
}

var contests = []contest{{connectX3, 1}, {connectX5, 2}}

// A runner is one way to drive the card.
type runner struct {
	contest
	t         testing.TB
	adapter   *file
	run       func(rounds int) (completed bool)
	completed uint32
}

// BenchmarkPostAndPoll has the bridge, our own back end and the provider under C take turns.
// It reports the median batch of each, and the median of the differences within a turn.
func BenchmarkPostAndPoll(b *testing.B) {
	for _, c := range contests {
		b.Run(c.Model().Driver.String(), func(b *testing.B) {
			bridged, own, inC := c.inGo(b, true), c.inGo(b, false), c.inC(b)
			times := map[string][]time.Duration{}
			for done := 0; done < b.N; done += roundsInBatch {
				bridge, ours, vendor := bridged.batch(), own.batch(), inC.batch()
				for unit, took := range map[string]time.Duration{
					"ns/op": bridge, "own-ns/op": ours, "vendor-ns/op": vendor, "ns-over-own": bridge - ours, "ns-over-vendor": bridge - vendor,
				} {
					times[unit] = append(times[unit], took)
				}
			}
			for unit, batches := range times {
				slices.Sort(batches)
				b.ReportMetric(float64(batches[len(batches)/2])/roundsInBatch, unit)
			}
		})
	}
}

func TestTheBenchmarksRoundsComplete(t *testing.T) {
	for _, c := range contests {
		for _, r := range []*runner{c.inGo(t, true), c.inGo(t, false), c.inC(t)} {
			r.batch()
			r.batch()
			assert.False(t, r.run(1), "with no completion")
		}
	}
}

func TestTheDataPathDoesNotAllocate(t *testing.T) {
	forEach(t, bridgedCards, func(t *testing.T, c *card) {
		const rounds = 40 // they fit in the queues together
		r := newRig(t, c)
		segments := []verbs.Segment{r.mr.Segment(0, 1), r.mr.Segment(1, 1)}
		sends := []verbs.SendRequest{
			{Op: verbs.OpWrite, Segments: segments, Remote: remote},
			{Op: verbs.OpSend, Flags: verbs.Signaled, Inline: make([]byte, payloadSize)},
		}
		receives, completions := []verbs.RecvRequest{{Segments: segments}}, make([]verbs.Completion, 2)

		var failure error
		assert.Zero(t, testing.AllocsPerRun(rounds-1, func() {
			_, err := r.qp.PostSend(sends)
			failure = cmp.Or(failure, err)
		}), "sends")
		sent := r.sent()
		assert.Zero(t, testing.AllocsPerRun(rounds-1, func() {
			_, err := r.qp.PostRecv(receives)
			failure = cmp.Or(failure, err)
		}), "receives")
		offered := r.offered()
		require.NoError(t, failure)

		for i := range rounds {
			r.adapter.complete(emulator.Completion{Tag: sent[2*i+1].Tag})
			r.adapter.complete(emulator.Completion{Tag: offered[i].Tag, Receive: true})
		}
		var polled int
		assert.Zero(t, testing.AllocsPerRun(rounds-1, func() {
			count, err := r.cq.Poll(completions)
			polled, failure = polled+count, cmp.Or(failure, err, r.cq.Arm())
		}), "polls and arming")
		require.NoError(t, failure)
		assert.Equal(t, 2*rounds, polled)
	})
}

func (r *runner) batch() time.Duration {
	for range roundsInBatch {
		if !r.adapter.complete(emulator.Completion{Tag: emulator.Tag{Index: r.completed * r.tagStep}}) {
			r.t.Fatal("the CQ is full")
		}
		r.completed++
	}
	start := time.Now()
	completed := r.run(roundsInBatch)
	took := time.Since(start)
	require.True(r.t, completed)
	return took
}

func (c contest) inGo(t testing.TB, bridged bool) *runner {
	k, r := newKernel(t, c.card), &rig{t: t}
	k.info.Real = bridged
	t.Cleanup(func() { require.NoError(t, r.close()) })
	require.NoError(t, r.build(k, contestCapacity))
	require.Equal(t, bridged, r.device.Backend() == "ibverbs")

	requests := []verbs.SendRequest{{Op: verbs.OpSend, Flags: verbs.Signaled, Inline: make([]byte, payloadSize)}}
	completions := make([]verbs.Completion, 1)
	return &runner{contest: c, t: t, adapter: r.adapter, run: func(rounds int) bool {
		for id := range verbs.RequestID(rounds) {
			requests[0].ID = id
			if _, err := r.qp.PostSend(requests); err != nil {
				return false
			}
			if count, _ := r.cq.Poll(completions); count != 1 || completions[0].ID != id {
				return false
			}
		}
		return true
	}}
}

func (c contest) inC(t testing.TB) *runner {
	k, payload := newKernel(t, c.card), new([payloadSize]byte)
	qp := reference().readyQP(k.info.Name, cqEntries, int32(contestCapacity.SendDepth), payloadSize)
	require.NotZero(t, qp)
	return &runner{contest: c, t: t, adapter: k.newest, run: func(rounds int) bool {
		return reference().postAndPoll(qp, int32(rounds), &payload[0], payloadSize)
	}}
}
