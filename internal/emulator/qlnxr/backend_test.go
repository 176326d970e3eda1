package qlnxr_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	adapter "github.com/rdmaconn/rdmaconn/internal/emulator/qlnxr"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/qlnxr"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// These tests run the real back end on the adapter. A link with no delay does
// its work during the doorbell, so they never wait.

const everything = verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic

type end struct {
	t       *testing.T
	address netip.Addr
	device  *verbs.Device
	pd      *verbs.PD
	cq      *verbs.CQ
	memory  *verbs.MR
	qp      *verbs.QP
}

// keep closes an object after the test.
func keep[T interface{ Close() error }](object T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, object.Close()) })
		return object
	}
}

func addHost(t *testing.T, fabric *emulator.Fabric, config adapter.Config, address netip.Addr) verbs.Host {
	host, err := fabric.AddHost(config.New(), address)
	require.NoError(t, err)
	t.Cleanup(func() { assert.Zero(t, host.Usage()) })
	return verbs.Host(uverbs.NewHost(host))
}

func newEnds(t *testing.T, config adapter.Config, options qlnxr.Options) (a, b *end) {
	fabric := keep(emulator.NewFabric(), nil)(t)
	newEnd := func(address string) *end {
		e := &end{t: t, address: netip.MustParseAddr(address)}
		e.device = keep(addHost(t, fabric, config, e.address).Open("qedr0", options))(t)
		e.pd = keep(e.device.AllocPD())(t)
		e.cq = keep(e.device.CreateCQ(32))(t)
		e.memory = keep(e.pd.Alloc(4096, everything))(t)
		return e
	}
	return newEnd("192.0.2.1"), newEnd("192.0.2.2")
}

func (e *end) qpConfig(inline int) verbs.QPConfig {
	return verbs.QPConfig{
		SendCQ: e.cq, RecvCQ: e.cq,
		Capacity: verbs.Capacity{SendDepth: 8, RecvDepth: 8, SendSegments: 4, RecvSegments: 4, Inline: inline},
	}
}

func (e *end) createQP(srq *verbs.SRQ) {
	config := e.qpConfig(128)
	config.SRQ = srq
	e.qp = keep(e.pd.CreateQP(config))(e.t)
	e.init()
}

func (e *end) init() { require.NoError(e.t, e.qp.Init(verbs.InitAttr{Port: 1, Access: everything})) }

func connect(a, b *end) {
	for e, peer := range map[*end]*end{a: b, b: a} {
		path := verbs.Path{Port: 1, Global: true, DestGID: peer.address.As16()}
		require.NoError(e.t, e.qp.ReadyToReceive(verbs.RecvAttr{Path: path, MTU: verbs.MTU1024, PeerQP: peer.qp.Number(), Reads: 1}))
		require.NoError(e.t, e.qp.ReadyToSend(verbs.SendAttr{RNRRetries: 7, Reads: 1}))
	}
}

func connectedEnds(t *testing.T, config adapter.Config, options qlnxr.Options) (a, b *end) {
	a, b = newEnds(t, config, options)
	a.createQP(nil)
	b.createQP(nil)
	connect(a, b)
	return a, b
}

func (e *end) send(requests ...verbs.SendRequest) {
	_, err := e.qp.PostSend(requests)
	require.NoError(e.t, err)
}

func (e *end) receive(id verbs.RequestID, segments ...verbs.Segment) {
	_, err := e.qp.PostRecv([]verbs.RecvRequest{{ID: id, Segments: segments}})
	require.NoError(e.t, err)
}

func (e *end) poll() []verbs.Completion {
	completions := make([]verbs.Completion, 32)
	count, err := e.cq.Poll(completions)
	require.NoError(e.t, err)
	return completions[:count]
}

// next returns the one completion that there is, which must be a success.
func (e *end) next() verbs.Completion {
	completions := e.poll()
	require.Len(e.t, completions, 1)
	require.Equal(e.t, verbs.Success, completions[0].Status)
	return completions[0]
}

// split describes the first bytes of memory with one to four segments.
func (e *end) split(random *rand.Rand, length int) (segments []verbs.Segment) {
	offset := 0
	for range random.IntN(4) {
		piece := random.IntN(length - offset + 1)
		segments = append(segments, e.memory.Segment(offset, piece))
		offset += piece
	}
	return append(segments, e.memory.Segment(offset, length-offset))
}

func TestBytesArriveOverManyLapsInEveryMode(t *testing.T) {
	for name, mode := range map[string]struct {
		config  adapter.Config
		options qlnxr.Options
	}{
		"doorbells":      {},
		"lost doorbells": {config: adapter.Config{LoseDoorbells: true}},
		"DPM and EDPM":   {options: qlnxr.Options{DPM: true, EDPM: true}},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := connectedEnds(t, mode.config, mode.options)
			source := rand.NewChaCha8([32]byte{})
			random := rand.New(source)
			ops := []verbs.SendOp{verbs.OpSend, verbs.OpSendImmediate, verbs.OpWrite, verbs.OpWriteImmediate, verbs.OpRead}
			for id := range verbs.RequestID(1500) {
				length := 1 + random.IntN(128)
				_, _ = source.Read(a.memory.Bytes()[:length])
				request := verbs.SendRequest{
					ID: id, Op: ops[random.IntN(len(ops))], Flags: verbs.Signaled,
					Immediate: random.Uint32(), Remote: b.memory.Remote(0),
				}
				if request.Op != verbs.OpRead && random.IntN(2) == 0 {
					request.Inline = a.memory.Bytes()[:length]
				} else {
					request.Segments = a.split(random, length)
				}
				received := request.Op != verbs.OpWrite && request.Op != verbs.OpRead
				if received {
					b.receive(id, b.split(random, length)...)
				}
				a.send(request)
				require.Equal(t, id, a.next().ID)
				if received {
					c := b.next()
					require.Equal(t, id, c.ID)
					require.EqualValues(t, length, c.Length)
					require.Equal(t, request.Op != verbs.OpSend, c.HasImmediate && c.Immediate == request.Immediate)
				}
				require.Equal(t, a.memory.Bytes()[:length], b.memory.Bytes()[:length])
			}
		})
	}
}

func TestAtomics(t *testing.T) {
	a, b := connectedEnds(t, adapter.Config{}, qlnxr.Options{DPM: true})
	old := []verbs.Segment{a.memory.Segment(0, 8)}
	a.send(
		verbs.SendRequest{Op: verbs.OpFetchAdd, Add: 5, Segments: old, Remote: b.memory.Remote(0)},
		verbs.SendRequest{Op: verbs.OpCompareSwap, Compare: 5, Swap: 9, Segments: old, Remote: b.memory.Remote(0), Flags: verbs.Signaled},
	)
	assert.Equal(t, verbs.CompareSwapped, a.next().Kind)
	assert.EqualValues(t, 5, binary.NativeEndian.Uint64(a.memory.Bytes()))
	assert.EqualValues(t, 9, binary.NativeEndian.Uint64(b.memory.Bytes()))
}

func TestReceivesPostedBeforeRTRAreFound(t *testing.T) {
	a, b := newEnds(t, adapter.Config{}, qlnxr.Options{})
	a.createQP(nil)
	b.createQP(nil)
	b.receive(7)
	connect(a, b)
	a.send(verbs.SendRequest{Op: verbs.OpWriteImmediate})
	assert.EqualValues(t, 7, b.next().ID)
}

func TestASharedQueueWraps(t *testing.T) {
	a, b := newEnds(t, adapter.Config{}, qlnxr.Options{})
	srq := keep(b.pd.CreateSRQ(verbs.SRQConfig{Depth: 4, Segments: 4}))(t)
	a.createQP(nil)
	b.createQP(srq)
	connect(a, b)
	require.NoError(t, srq.SetLimit(2))
	limit, err := srq.Limit()
	require.NoError(t, err)
	assert.Equal(t, 2, limit)

	random := rand.New(rand.NewPCG(1, 1))
	for round := range 300 {
		id, payload := verbs.RequestID(random.Uint64()), bytes.Repeat([]byte{byte(round)}, 40)
		_, err := srq.PostRecv([]verbs.RecvRequest{{ID: id, Segments: b.split(random, len(payload))}})
		require.NoError(t, err)
		a.send(verbs.SendRequest{Op: verbs.OpSend, Flags: verbs.Signaled, Inline: payload})
		a.next()
		require.Equal(t, id, b.next().ID)
		require.Equal(t, payload, b.memory.Bytes()[:len(payload)])
	}
}

func TestAFailureFlushesAndAResetRecovers(t *testing.T) {
	a, b := connectedEnds(t, adapter.Config{}, qlnxr.Options{})
	a.receive(5)
	a.receive(6)
	good := verbs.SendRequest{ID: 1, Op: verbs.OpWrite, Inline: []byte{1}, Remote: b.memory.Remote(0)}
	bad := verbs.SendRequest{ID: 2, Op: verbs.OpWrite, Inline: []byte{1, 2}, Remote: b.memory.Remote(4095)}
	a.send(good, bad, verbs.SendRequest{ID: 3}, verbs.SendRequest{ID: 4})
	statuses := map[verbs.RequestID]verbs.Status{}
	for _, c := range a.poll() {
		statuses[c.ID] = c.Status
	}
	assert.Equal(t, map[verbs.RequestID]verbs.Status{
		2: verbs.RemoteAccessError, 3: verbs.Flushed, 4: verbs.Flushed, 5: verbs.Flushed, 6: verbs.Flushed,
	}, statuses)

	a.send(good) // whose flush is still in the CQ at the reset
	for _, e := range []*end{a, b} {
		require.NoError(t, e.qp.Reset())
		e.init()
	}
	connect(a, b)
	good.ID, good.Flags = 9, verbs.Signaled
	a.send(good)
	assert.EqualValues(t, 9, a.next().ID)
}

func TestTheSelfTestPassesWithEDPMAskedFor(t *testing.T) {
	a, _ := newEnds(t, adapter.Config{}, qlnxr.Options{DPM: true, EDPM: true})
	assert.NoError(t, a.device.SelfTest(context.Background()))
}

func TestWhatACardRefuses(t *testing.T) {
	a, _ := newEnds(t, adapter.Config{}, qlnxr.Options{})
	_, err := a.pd.CreateQP(a.qpConfig(129))
	require.ErrorIs(t, err, syscall.EINVAL)

	config := a.qpConfig(256)
	config.AcceptLessInline = true
	assert.Equal(t, 128, keep(a.pd.CreateQP(config))(t).Capacity().Inline)

	require.ErrorIs(t, a.cq.Resize(500), verbs.ErrNotOffered)
	_, err = a.device.CreateCQ(1 << 20)
	assert.ErrorIs(t, err, verbs.ErrMemlock)
}

func TestDoorbellWindowsRunOutAndComeBack(t *testing.T) {
	host := addHost(t, keep(emulator.NewFabric(), nil)(t), adapter.Config{Windows: 1}, netip.MustParseAddr("192.0.2.1"))
	first, err := host.Open("qedr0")
	require.NoError(t, err)
	_, err = host.Open("qedr0")
	require.ErrorContains(t, err, "no doorbell window")
	require.NoError(t, first.Close())
	keep(host.Open("qedr0"))(t)
}
