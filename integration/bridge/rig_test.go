//go:build linux && amd64

package bridge

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A rig is a queue pair that is ready to send, and the adapter's side of it.
type rig struct {
	t       testing.TB
	adapter *file
	device  *verbs.Device
	pd      *verbs.PD
	mr      *verbs.MR
	cq      *verbs.CQ
	qp      *verbs.QP
	events  chan verbs.Event // the queue pair's
}

const cqEntries = 1000

var (
	capacity = verbs.Capacity{SendDepth: 100, RecvDepth: 100, SendSegments: 3, RecvSegments: 3, Inline: 64}

	initAttr = verbs.InitAttr{Port: 1, PKeyIndex: 2, Access: verbs.RemoteWrite}
	recvAttr = verbs.RecvAttr{MTU: verbs.MTU1024, PeerQP: 0x123456, PeerPSN: 0x654321, RNRTimer: 12, Reads: 4, Path: verbs.Path{
		Port: 1, Global: true, DestGID: verbs.GID{10: 0xff, 0xff, 192, 0, 2, 2}, SourceGIDIndex: 3, FlowLabel: 0x54321, HopLimit: 64, TrafficClass: 106,
	}}
	sendAttr = verbs.SendAttr{PSN: 0xabcdef, AckTimeout: 14, Retries: 6, RNRRetries: 7, Reads: 5}
)

// newRig also checks, when the test ends, that all was destroyed in the kernel.
func newRig(t testing.TB, c *card) *rig {
	r := &rig{t: t}
	r.mustBuild(newKernel(t, c), capacity)
	t.Cleanup(func() {
		require.NoError(t, r.close())
		require.Empty(t, r.adapter.objects)
	})
	require.Equal(t, "ibverbs", r.device.Backend())
	require.NoError(t, rdmaCore.VerifyProcess(os.Getpid()))
	return r
}

func (r *rig) mustBuild(k *kernel, capacity verbs.Capacity) {
	if err := r.build(k, capacity); err != nil {
		r.t.Fatal(errors.Join(err, r.close()))
	}
}

// build stops at the first failure, and close undoes as much as it did.
func (r *rig) build(k *kernel, capacity verbs.Capacity) (err error) {
	if r.device, err = k.open(); err != nil {
		return err
	}
	r.adapter, r.events = k.newest, make(chan verbs.Event, 1)
	if r.pd, err = r.device.AllocPD(); err != nil {
		return err
	}
	if r.mr, err = r.pd.Alloc(4096, verbs.LocalWrite); err != nil {
		return err
	}
	if r.cq, err = r.device.CreateCQ(cqEntries); err != nil {
		return err
	}
	config := verbs.QPConfig{SendCQ: r.cq, RecvCQ: r.cq, Capacity: capacity, OnEvent: func(e verbs.Event) { r.events <- e }}
	if r.qp, err = r.pd.CreateQP(config); err != nil {
		return err
	}
	return errors.Join(r.qp.Init(initAttr), r.qp.ReadyToReceive(recvAttr), r.qp.ReadyToSend(sendAttr))
}

func (r *rig) close() error {
	return errors.Join(closeIfMade(r.qp), closeIfMade(r.cq), closeIfMade(r.mr), closeIfMade(r.pd), closeIfMade(r.device))
}

func closeIfMade[T any, Object interface {
	*T
	Close() error
}](object Object) error {
	if object == nil {
		return nil
	}
	return object.Close()
}

func drain[T any](next func() (T, bool)) (all []T) {
	for one, ok := next(); ok; one, ok = next() {
		all = append(all, one)
	}
	return all
}

// sent and offered return what the adapter has found since it was last asked.

func (r *rig) sent() []emulator.Send {
	r.adapter.hearDoorbells()
	return drain(r.adapter.qp.qp.NextSend)
}

func (r *rig) offered() []emulator.Recv {
	r.adapter.hearDoorbells()
	return drain(r.adapter.qp.qp.NextRecv)
}

func (r *rig) send(requests ...verbs.SendRequest) []emulator.Send {
	posted, err := r.qp.PostSend(requests)
	require.NoError(r.t, err)
	require.Equal(r.t, len(requests), posted)
	sent := r.sent()
	require.Len(r.t, sent, posted)
	return sent
}

func (r *rig) offer(requests ...verbs.RecvRequest) []emulator.Recv {
	posted, err := r.qp.PostRecv(requests)
	require.NoError(r.t, err)
	require.Equal(r.t, len(requests), posted)
	offered := r.offered()
	require.Len(r.t, offered, posted)
	return offered
}

// complete writes a completion for the newest queue pair.
func (f *file) complete(done emulator.Completion) (fitted bool) {
	done.QP, done.QPHandle = uint32(f.qp.handle), f.qp.qp.Grant().Handle
	return f.cq.cq.Write(done)
}

func (r *rig) poll() []verbs.Completion {
	completions := make([]verbs.Completion, cqEntries)
	count, err := r.cq.Poll(completions)
	require.NoError(r.t, err)
	return completions[:count]
}

func (r *rig) pollOne() verbs.Completion {
	completions := r.poll()
	require.Len(r.t, completions, 1)
	return completions[0]
}
