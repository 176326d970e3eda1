//go:build linux && amd64

package oracle

import (
	"io"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	emulatedMLX4 "github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	emulatedMLX5 "github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
	emulatedQLNXR "github.com/rdmaconn/rdmaconn/internal/emulator/qlnxr"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A round posts one signalled inline send and polls its completion. Registers are
// plain memory, and a batch's completions are written beforehand, so a round has
// all the processor's work and none of an adapter's or a bus's.
const (
	roundsInBatch = 1000
	payloadSize   = 64
)

// A contest is a subject, and what it takes to complete sends that it never saw.
type contest struct {
	name string
	subject
	// firstTag is the adapter's name for the first send.
	firstTag uint32
	// skippedTags is how many names lie between those of two sends.
	skippedTags uint32
	// cqRegister, unless it is zero, is where the adapter learns what was polled.
	cqRegister int
}

func contests() []contest {
	return []contest{
		{name: "mlx4", subject: mlx4Subject(emulatedMLX4.Config{})},
		{name: "mlx4 without BlueFlame", subject: mlx4Subject(emulatedMLX4.Config{NoBlueFlame: true})},
		{name: "mlx5", skippedTags: 1, subject: mlx5Subject(mlx5Host{})},
		{name: "mlx5 on a shared register", skippedTags: 1, subject: mlx5Subject(mlx5Host{crowded: true})},
		{name: "mlx5 without BlueFlame", skippedTags: 1, subject: mlx5Subject(mlx5Host{Config: emulatedMLX5.Config{NoBlueFlame: true}})},
		{name: "mthca", subject: arbelSubject()},
		{name: "qlnxr", firstTag: 1, cqRegister: 0x260, subject: subject{
			Provider: "qedr", PCIVendor: 0x1077, PCIDevice: 0x8070, NewFamily: emulatedQLNXR.New,
		}},
	}
}

// BenchmarkPostAndPoll runs batches on the two sides in turn, and reports the
// median of each. Ours go through package verbs, with its locks and checks, as the
// vendor's go through libibverbs. The peer is the port itself, which keeps the
// qedr provider from pushing descriptors, as we do not by default.
func BenchmarkPostAndPoll(b *testing.B) {
	for _, c := range contests() {
		b.Run(c.name, func(b *testing.B) {
			ours, vendors := c.ourRunner(b), c.vendorRunner(b)
			var ourTimes, vendorTimes []time.Duration
			for done := 0; done < b.N; done += roundsInBatch {
				ours.completeAhead(b, roundsInBatch)
				ourTimes = append(ourTimes, ours.run(roundsInBatch))
				vendors.completeAhead(b, roundsInBatch)
				vendorTimes = append(vendorTimes, vendors.run(roundsInBatch))
			}
			b.ReportMetric(perRound(ourTimes), "ns/op")
			b.ReportMetric(perRound(vendorTimes), "vendor-ns/op")
			b.ReportMetric(perRound(ourTimes)/perRound(vendorTimes), "x-vendor")
			b.ReportMetric(ours.allocations(b), "allocs/round")
		})
	}
}

func TestPostAndPollDoNotAllocate(t *testing.T) {
	for _, c := range contests() {
		assert.Zero(t, c.ourRunner(t).allocations(t), c.name)
	}
}

func TestProvidersRunTheBenchmarksRounds(t *testing.T) {
	for _, c := range contests() {
		vendors := c.vendorRunner(t)
		for range 3 {
			vendors.completeAhead(t, roundsInBatch)
			assert.Positive(t, vendors.run(roundsInBatch), c.name)
		}
	}
}

func perRound(batches []time.Duration) float64 {
	slices.Sort(batches)
	return float64(batches[len(batches)/2]) / roundsInBatch
}

// A runner is one side of a contest. Its kernel has one CQ and one queue pair.
type runner struct {
	contest
	kernel    *fakeKernel
	run       func(rounds int) time.Duration
	completed uint32
}

func (c contest) newRunner(t testing.TB) *runner {
	r := &runner{contest: c, kernel: newFakeKernel(t, &c.subject)}
	r.kernel.plain = map[uint64][]byte{}
	return r
}

func (r *runner) queues() (cq, qp *object) {
	return r.kernel.objects[len(r.kernel.objects)-2], r.kernel.newest()
}

func (r *runner) completeAhead(t testing.TB, rounds int) {
	if r.cqRegister != 0 {
		r.kernel.doorbells[0](r.cqRegister, r.kernel.plain[0][r.cqRegister:][:8])
	}
	cq, qp := r.queues()
	for range rounds {
		if !cq.cq.Write(emulator.Completion{
			QP: uint32(qp.handle), QPHandle: qp.qp.Grant().Handle, Tag: emulator.Tag{Index: r.firstTag + r.completed*(1+r.skippedTags)},
		}) {
			t.Fatal("the CQ is full")
		}
		r.completed++
	}
}

// allocations counts over a whole batch, so that a rare one is not rounded away.
func (r *runner) allocations(t testing.TB) float64 {
	const rounds = roundsInBatch / 2
	r.completeAhead(t, 2*rounds)
	r.run(rounds) // warms up
	return float64(ownAllocations(func() { r.run(rounds) })) / rounds
}

var contestCaps = uverbs.QPCaps{MaxSendWR: 64, MaxRecvWR: 1, MaxSendSGE: 1, MaxRecvSGE: 1, MaxInlineData: payloadSize}

func (c contest) vendorRunner(t testing.TB) *runner {
	r := c.newRunner(t)
	device, _, err := openVendor(startProcess(t, r.kernel))
	require.NoError(t, err)
	cq, err := device.CreateCQ(driver.CQRequest{CreateCQRequest: uverbs.CreateCQRequest{CQE: roundsInBatch}})
	require.NoError(t, err)
	ring := r.kernel.regions[0].memory
	qp, err := device.CreateQP(driver.QPRequest{
		SendCQ: cq, RecvCQ: cq, CreateQPRequest: uverbs.CreateQPRequest{QPType: uverbs.QPTypeRC, QPCaps: contestCaps},
	})
	require.NoError(t, err)
	for _, state := range []uverbs.QPState{uverbs.QPInit, uverbs.QPRTR, uverbs.QPRTS} {
		require.NoError(t, qp.Modify(uverbs.ModifyQPRequest{
			QPState: state, AttrMask: uverbs.QPAttrState | uverbs.QPAttrDest, Dest: uverbs.QPDest{DGID: localGID, IsGlobal: 1, PortNum: 1},
		}))
	}
	r.run = func(rounds int) time.Duration {
		reply, err := qp.(vendorQP).run(msgTimeSends,
			wordsOf(uint64(rounds)).putBytes(make([]byte, payloadSize)).put(uverbs.Address(ring), uint64(len(ring))))
		require.NoError(t, err)
		return time.Duration(reply.take())
	}
	return r
}

func (c contest) ourRunner(t testing.TB) *runner {
	r := c.newRunner(t)
	device, err := verbs.Host(uverbs.NewHost(r.kernel)).Open(r.kernel.info().Name)
	require.NoError(t, err)
	pd, err := device.AllocPD()
	require.NoError(t, err)
	cq, err := device.CreateCQ(roundsInBatch)
	require.NoError(t, err)
	qp, err := pd.CreateQP(verbs.QPConfig{SendCQ: cq, RecvCQ: cq, Capacity: verbs.Capacity{
		SendDepth: int(contestCaps.MaxSendWR), RecvDepth: 1, SendSegments: 1, RecvSegments: 1, Inline: payloadSize,
	}})
	require.NoError(t, err)
	require.NoError(t, qp.Init(verbs.InitAttr{Port: 1}))
	require.NoError(t, qp.ReadyToReceive(verbs.RecvAttr{MTU: verbs.MTU1024, Path: verbs.Path{Port: 1, Global: true, DestGID: localGID, DestLID: 1}}))
	require.NoError(t, qp.ReadyToSend(verbs.SendAttr{}))

	requests := []verbs.SendRequest{{Op: verbs.OpSend, Flags: verbs.Signaled, Inline: make([]byte, payloadSize)}}
	completions := make([]verbs.Completion, 1)
	r.run = func(rounds int) time.Duration {
		start := time.Now()
		for id := range verbs.RequestID(rounds) {
			requests[0].ID = id
			if _, err := qp.PostSend(requests); err != nil {
				t.Fatal(err)
			}
			if count, err := cq.Poll(completions); count != 1 || completions[0].ID != id {
				t.Fatalf("send %d gave %+v: %v", id, completions[:count], err)
			}
		}
		return time.Since(start)
	}
	return r
}

// Events gives package verbs a file on which nothing ever happens.
func (k *fakeKernel) Events(int32) (uverbs.EventFile, error) { return silentEvents{}, nil }

type silentEvents struct{ uverbs.EventFile }

func (silentEvents) Read([]byte) (int, error) { return 0, io.EOF }
