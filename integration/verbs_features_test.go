package integration

import (
	"context"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	emulatedmlx4 "github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	emulatedmlx5 "github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
	emulatedmthca "github.com/rdmaconn/rdmaconn/internal/emulator/mthca"
	emulatedqlnxr "github.com/rdmaconn/rdmaconn/internal/emulator/qlnxr"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// verbsFeatures run alike on Soft-RoCE and on the emulated adapters. On a device
// that lacks a feature, its probe must say so.
var verbsFeatures = []struct {
	name  string
	run   func(*testing.T, *verbstest.Rig)
	probe func(*testing.T, *verbstest.Rig) error
}{
	{"self-test", func(t *testing.T, r *verbstest.Rig) { require.NoError(t, r.Device.SelfTest(t.Context())) }, nil},
	{"read", featureRead, nil},
	{"atomics", featureAtomics, nil},
	{"signal all", featureSignalAll, nil},
	{"solicited", featureSolicited, nil},
	{"flush and reset", featureFlushAndReset, nil},
	{"query", featureQuery, nil},
	{"alternate path", featureAlternatePath, probeAlternatePath},
	{"SRQ", featureSRQ, nil},
	{"SRQ limit", featureSRQLimit, nil},
	{"UC", featureUC, probeQP(verbs.UC)},
	{"UD", featureUD, probeQP(verbs.UD)},
	{"resize", featureResize, func(t *testing.T, r *verbstest.Rig) error { return verbstest.Keep(r.Device.CreateCQ(1))(t).Resize(500) }},
	{"timestamps", featureTimestamps, func(_ *testing.T, r *verbstest.Rig) error { return failureOf(r.Device.CreateTimestampedCQ(1)) }},
}

func failureOf[Object any](_ Object, err error) error { return err }

func probeQP(kind verbs.QPType) func(*testing.T, *verbstest.Rig) error {
	return func(_ *testing.T, r *verbstest.Rig) error {
		return failureOf(r.PD.CreateQP(r.Config(verbs.QPConfig{Type: kind})))
	}
}

func runVerbsFeatures(t *testing.T, host verbs.Host, lacks ...string) {
	for _, feature := range verbsFeatures {
		t.Run(feature.name, func(t *testing.T) {
			rig := verbstest.Open(t, host)
			if slices.Contains(lacks, feature.name) {
				require.ErrorIs(t, feature.probe(t, rig), verbs.ErrNotOffered)
			} else {
				feature.run(t, rig)
			}
		})
	}
}

func TestKernelVerbsFeatures(t *testing.T) {
	needKernel(t)
	runVerbsFeatures(t, verbs.Host{}, "timestamps", "alternate path")
}

func TestEmulatedVerbsFeatures(t *testing.T) {
	for name, adapter := range map[string]struct {
		family     emulator.Family
		infiniBand bool
		lacks      []string
	}{
		"mlx4":               {emulatedmlx4.New(), false, []string{"alternate path"}},
		"mlx4 on InfiniBand": {emulatedmlx4.New(), true, nil},
		"mlx5":               {emulatedmlx5.New(), false, []string{"alternate path"}},
		"mlx5 on InfiniBand": {emulatedmlx5.New(), true, nil},
		"Tavor":              {emulatedmthca.NewTavor(), true, []string{"timestamps"}},
		"Arbel":              {emulatedmthca.NewArbel(), true, []string{"timestamps"}},
		"qlnxr":              {emulatedqlnxr.New(), false, []string{"alternate path", "UC", "UD", "resize", "timestamps"}},
	} {
		t.Run(name, func(t *testing.T) {
			fabric := emulator.NewFabric()
			closeAtEnd(t, fabric)
			add := fabric.AddHost
			if adapter.infiniBand {
				add = fabric.AddInfiniBandHost
			}
			kernel, err := add(adapter.family, netip.MustParseAddr("192.0.2.1"))
			require.NoError(t, err)
			runVerbsFeatures(t, verbs.Host(uverbs.NewHost(kernel)), adapter.lacks...)
			assert.Zero(t, kernel.Usage())
		})
	}
}

func featureRead(t *testing.T, r *verbstest.Rig) {
	a, b := r.ConnectedEnds(verbs.QPConfig{}, verbs.QPConfig{})
	content := noise(30_000)
	copy(b.Memory.Bytes()[100:], content)

	// The fence keeps the write from sending its segment before the read has filled it.
	a.Send(verbs.SendRequest{
		ID: 1, Op: verbs.OpRead, Flags: verbs.Signaled, Remote: b.Memory.Remote(100),
		Segments: []verbs.Segment{a.Memory.Segment(0, 7), a.Memory.Segment(7, len(content)-7)},
	}, verbs.SendRequest{
		ID: 2, Op: verbs.OpWrite, Flags: verbs.Signaled | verbs.Fence, Remote: b.Memory.Remote(32_000),
		Segments: []verbs.Segment{a.Memory.Segment(0, len(content))},
	})
	read := a.Next()
	assert.Equal(t, verbs.Read, read.Kind)
	assert.EqualValues(t, len(content), read.Length)
	assert.Equal(t, verbs.Written, a.Next().Kind)
	assert.Equal(t, content, b.Memory.Bytes()[32_000:][:len(content)])

	writeOnly := verbstest.Keep(r.PD.Alloc(8, verbs.RemoteWrite))(t)
	a.Send(verbs.SendRequest{Op: verbs.OpRead, Remote: writeOnly.Remote(0), Segments: []verbs.Segment{a.Memory.Segment(0, 8)}})
	assert.Equal(t, verbs.RemoteAccessError, verbstest.Next(t, a.CQ).Status)
}

func featureAtomics(t *testing.T, r *verbstest.Rig) {
	require.True(t, r.Device.Limits().Atomics)
	a, b := r.ConnectedEnds(verbs.QPConfig{}, verbs.QPConfig{})
	const first, second = 0x0102030405060708, 0x1112131415161718
	for _, step := range []struct {
		request       verbs.SendRequest
		kind          verbs.Kind
		before, after uint64
	}{
		{verbs.SendRequest{Op: verbs.OpFetchAdd, Add: first}, verbs.FetchAdded, 0, first},
		{verbs.SendRequest{Op: verbs.OpCompareSwap, Compare: 1, Swap: 2}, verbs.CompareSwapped, first, first},
		{verbs.SendRequest{Op: verbs.OpCompareSwap, Compare: first, Swap: second}, verbs.CompareSwapped, first, second},
		{verbs.SendRequest{Op: verbs.OpFetchAdd, Add: 1<<64 - 1}, verbs.FetchAdded, second, second - 1},
	} {
		step.request.Flags, step.request.Remote = verbs.Signaled, b.Memory.Remote(16)
		step.request.Segments = []verbs.Segment{a.Memory.Segment(0, 8)}
		a.Send(step.request)
		assert.Equal(t, step.kind, a.Next().Kind)
		assert.Equal(t, step.before, binary.NativeEndian.Uint64(a.Memory.Bytes()))
		assert.Equal(t, step.after, binary.NativeEndian.Uint64(b.Memory.Bytes()[16:]))
	}
}

func inlineWrite(id verbs.RequestID, to *verbstest.End) verbs.SendRequest {
	return verbs.SendRequest{ID: id, Op: verbs.OpWrite, Inline: []byte{1}, Remote: to.Memory.Remote(0)}
}

func featureSignalAll(t *testing.T, r *verbstest.Rig) {
	a, b := r.ConnectedEnds(verbs.QPConfig{SignalAll: true}, verbs.QPConfig{})
	a.Send(inlineWrite(1, b), inlineWrite(2, b))
	assert.EqualValues(t, 1, a.Next().ID)
	assert.EqualValues(t, 2, a.Next().ID)

	signaled := inlineWrite(4, a)
	signaled.Flags = verbs.Signaled
	b.Send(inlineWrite(3, a), signaled)
	assert.EqualValues(t, 4, b.Next().ID)
}

func featureSolicited(t *testing.T, r *verbstest.Rig) {
	a, b := r.ConnectedEnds(verbs.QPConfig{SignalAll: true}, verbs.QPConfig{})
	require.NoError(t, b.CQ.ArmSolicited())
	deliver := func(flags verbs.SendFlags) {
		b.Receive(0, b.Memory.Segment(0, 8))
		a.Send(verbs.SendRequest{Op: verbs.OpSend, Flags: flags, Inline: []byte("x")})
		a.Next() // the acknowledgement follows the receive's completion
	}
	deliver(0)
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, b.CQ.Wait(brief), context.DeadlineExceeded)
	deliver(verbs.Solicited)
	require.NoError(t, b.CQ.Wait(bounded(t)))
}

func featureFlushAndReset(t *testing.T, r *verbstest.Rig) {
	a, b := r.ConnectedEnds(verbs.QPConfig{SignalAll: true}, verbs.QPConfig{})
	requireState := func(want verbs.QPState) {
		state, err := b.State()
		require.NoError(t, err)
		require.Equal(t, want, state)
	}
	for round := range verbs.RequestID(3) {
		requireState(verbs.StateReadyToSend)
		b.Receive(round, b.Memory.Segment(0, 8))
		b.Receive(100, b.Memory.Segment(0, 8))
		a.Send(verbs.SendRequest{ID: round, Op: verbs.OpSend, Inline: []byte{byte(round)}})
		assert.Equal(t, round, a.Next().ID)
		assert.Equal(t, round, b.Next().ID)
		assert.EqualValues(t, round, b.Memory.Bytes()[0])

		require.NoError(t, b.Fail())
		requireState(verbs.StateError)
		flushed := verbstest.Next(t, b.CQ)
		assert.Equal(t, verbs.Flushed, flushed.Status)
		assert.EqualValues(t, 100, flushed.ID)

		require.NoError(t, a.Reset())
		require.NoError(t, b.Reset())
		requireState(verbs.StateReset)
		a.Connect(b.Number(), 0)
		b.Connect(a.Number(), 0)
	}
}

func featureQuery(t *testing.T, r *verbstest.Rig) {
	end, peer := r.NewEnd(verbs.QPConfig{}), r.NewEnd(verbs.QPConfig{})
	var want verbs.QPInfo
	requireAfter := func(step error, state verbs.QPState) {
		require.NoError(t, step)
		info, err := end.Query()
		require.NoError(t, err)
		want.State, want.Recv.Path.HopLimit = state, info.Recv.Path.HopLimit // on RoCE that is the route's
		require.Equal(t, want, info)
	}
	requireAfter(nil, verbs.StateReset)
	want.Init = verbs.InitAttr{Port: 1, Access: verbs.RemoteWrite | verbs.RemoteRead}
	requireAfter(end.Init(want.Init), verbs.StateInit)
	want.Recv = verbs.RecvAttr{Path: r.Path, MTU: verbs.MTU512, PeerQP: peer.Number(), PeerPSN: 0x123456, RNRTimer: 9, Reads: 2}
	requireAfter(end.ReadyToReceive(want.Recv), verbs.StateReadyToReceive)
	want.Send = verbs.SendAttr{PSN: 0x654321, AckTimeout: 17, Retries: 5, RNRRetries: 3, Reads: 4}
	requireAfter(end.ReadyToSend(want.Send), verbs.StateReadyToSend)
	want = verbs.QPInfo{}
	requireAfter(end.Reset(), verbs.StateReset)

	keys, err := r.Device.PKeys(1)
	require.NoError(t, err)
	assert.Equal(t, verbs.PKey(0xffff), keys[0])
}

func probeAlternatePath(_ *testing.T, r *verbstest.Rig) error {
	a, _ := r.ConnectedEnds(verbs.QPConfig{}, verbs.QPConfig{})
	return a.SetAlternatePath(verbs.AlternatePath{Path: r.Path})
}

func featureAlternatePath(t *testing.T, r *verbstest.Rig) {
	events := make(chan verbs.EventType, 1)
	a, b := r.ConnectedEnds(verbs.QPConfig{SignalAll: true}, verbs.QPConfig{OnEvent: func(e verbs.Event) { events <- e.Type }})
	alternate := verbs.AlternatePath{Path: r.Path, AckTimeout: 18}
	alternate.Path.ServiceLevel = 2
	require.NoError(t, a.SetAlternatePath(alternate))
	require.NoError(t, b.SetAlternatePath(alternate))
	a.Send(inlineWrite(1, b))
	a.Next()
	require.NoError(t, a.Migrate())
	a.Send(inlineWrite(2, b))
	a.Next()
	info, err := b.Query()
	require.NoError(t, err)
	require.Equal(t, alternate.Path, info.Recv.Path)
	assert.Equal(t, verbs.PathMigrated, <-events)
}

func featureSRQ(t *testing.T, r *verbstest.Rig) {
	srq := verbstest.Keep(r.PD.CreateSRQ(verbs.SRQConfig{Depth: 5, Segments: 2}))(t)
	slots := verbstest.Keep(r.PD.Alloc(4096, verbs.LocalWrite))(t)
	var senders, receivers [2]*verbstest.End
	for i := range senders {
		senders[i], receivers[i] = r.ConnectedEnds(verbs.QPConfig{SignalAll: true}, verbs.QPConfig{SRQ: srq})
	}
	require.ErrorIs(t, srq.Close(), verbs.ErrInUse)
	require.ErrorIs(t, failureOf(receivers[0].PostRecv(make([]verbs.RecvRequest, 1))), verbs.ErrInvalid)

	depth, _ := srq.Capacity()
	require.GreaterOrEqual(t, depth, 5)
	requests := make([]verbs.RecvRequest, depth+1)
	for i := range requests {
		requests[i] = verbs.RecvRequest{ID: verbs.RequestID(i), Segments: []verbs.Segment{slots.Segment(2*i, 1), slots.Segment(2*i+1, 1)}}
	}
	posted, err := srq.PostRecv(requests)
	require.ErrorIs(t, err, verbs.ErrQueueFull)
	require.Equal(t, depth, posted)

	for i := range 3 * depth {
		sender, receiver, slot := senders[i%2], receivers[i%2], i%depth
		message := []byte{byte(i), byte(i + 1)}
		sender.Send(verbs.SendRequest{Op: verbs.OpSend, Inline: message})
		sender.Next()
		received := receiver.Next()
		require.Equal(t, receiver.Number(), received.QP)
		require.EqualValues(t, slot, received.ID)
		require.Equal(t, message, slots.Bytes()[2*slot:][:2])
		require.NoError(t, failureOf(srq.PostRecv(requests[slot:][:1])))
	}
}

func featureSRQLimit(t *testing.T, r *verbstest.Rig) {
	events := make(chan verbs.Event, 4)
	srq := verbstest.Keep(r.PD.CreateSRQ(verbs.SRQConfig{Depth: 4, Segments: 1, OnEvent: func(e verbs.Event) { events <- e }}))(t)
	a, b := r.ConnectedEnds(verbs.QPConfig{}, verbs.QPConfig{SRQ: srq})
	require.NoError(t, failureOf(srq.PostRecv(slices.Repeat([]verbs.RecvRequest{{Segments: []verbs.Segment{b.Memory.Segment(0, 8)}}}, 3))))
	require.NoError(t, srq.SetLimit(3))
	limit, err := srq.Limit()
	require.NoError(t, err)
	require.Equal(t, 3, limit)

	a.Send(verbs.SendRequest{Op: verbs.OpSend, Inline: []byte("x")})
	b.Next()
	select {
	case event := <-events:
		assert.Equal(t, verbs.Event{Type: verbs.SRQLimitReached}, event)
	case <-bounded(t).Done():
		require.Fail(t, "no event")
	}
	limit, err = srq.Limit()
	require.NoError(t, err)
	assert.Zero(t, limit)
}

func featureUC(t *testing.T, r *verbstest.Rig) {
	a, b := r.ConnectedEnds(verbs.QPConfig{Type: verbs.UC}, verbs.QPConfig{Type: verbs.UC})
	content := noise(5000)
	copy(a.Memory.Bytes(), content)
	b.Receive(1)
	a.Send(verbs.SendRequest{
		Op: verbs.OpWriteImmediate, Immediate: 0x01020304, Remote: b.Memory.Remote(0),
		Segments: []verbs.Segment{a.Memory.Segment(0, len(content))},
	})
	assert.EqualValues(t, 0x01020304, b.Next().Immediate)
	assert.Equal(t, content, b.Memory.Bytes()[:len(content)])
	require.ErrorContains(t, failureOf(a.PostSend([]verbs.SendRequest{{Op: verbs.OpRead}})), "a UC queue pair lacks")
}

func featureUD(t *testing.T, r *verbstest.Rig) {
	path := r.Path
	path.DestMAC, path.ServiceLevel = [6]byte{2, 0, 0, 0, 0, 1}, 3
	ah := verbstest.Keep(r.PD.CreateAH(path))(t)
	a, b := r.ConnectedEnds(verbs.QPConfig{Type: verbs.UD}, verbs.QPConfig{Type: verbs.UD})
	b.Receive(1, b.Memory.Segment(0, verbs.GRHSize+16))
	a.Send(
		verbs.SendRequest{Op: verbs.OpSend, Inline: []byte("wrong key"), To: ah.Destination(b.Number(), verbstest.QKey+1)},
		verbs.SendRequest{
			Op: verbs.OpSendImmediate, Flags: verbs.Signaled, Immediate: 0x01020304, Inline: []byte("datagram"),
			To: ah.Destination(b.Number(), verbstest.QKey),
		},
	)
	assert.Equal(t, verbs.Sent, a.Next().Kind)
	received := b.Next()
	assert.Equal(t, a.Number(), received.SourceQP)
	assert.Equal(t, path.Global, received.HasGRH)
	if path.DestLID != 0 {
		assert.Equal(t, path.DestLID, received.SourceLID)
		assert.Equal(t, path.ServiceLevel, received.ServiceLevel)
	}
	assert.EqualValues(t, 0x01020304, received.Immediate)
	assert.Equal(t, "datagram", string(b.Memory.Bytes()[verbs.GRHSize:received.Length]))
	require.ErrorContains(t, failureOf(a.PostSend([]verbs.SendRequest{{Op: verbs.OpSend}})), "needs a Destination")
}

func featureResize(t *testing.T, r *verbstest.Rig) {
	cq := verbstest.Keep(r.Device.CreateCQ(7))(t)
	a, b := r.ConnectedEnds(verbs.QPConfig{SignalAll: true}, verbs.QPConfig{
		SendCQ: cq, Capacity: verbs.Capacity{SendDepth: 1, RecvDepth: 100, RecvSegments: 1},
	})
	var delivered, polled verbs.RequestID
	deliver := func(count int) {
		for range count {
			b.Receive(delivered, b.Memory.Segment(0, 8))
			a.Send(verbs.SendRequest{Op: verbs.OpSend, Inline: []byte("x")})
			a.Next()
			delivered++
		}
	}
	poll := func(count int) {
		for range count {
			require.Equal(t, polled, b.Next().ID)
			polled++
		}
	}
	deliver(6)
	poll(5)
	deliver(4) // these wrap
	require.ErrorIs(t, cq.Resize(1), verbs.ErrInvalid)
	require.NoError(t, cq.Resize(100))
	require.GreaterOrEqual(t, cq.Entries(), 100)
	deliver(90)
	poll(93)
	require.NoError(t, cq.Resize(7))
	require.Less(t, cq.Entries(), 100)
	deliver(4)
	poll(6)
}

// The emulated adapters have no clock. The vendor comparison checks the values.
func featureTimestamps(t *testing.T, r *verbstest.Rig) {
	cq := verbstest.Keep(r.Device.CreateTimestampedCQ(16))(t)
	a, b := r.ConnectedEnds(verbs.QPConfig{SendCQ: cq, SignalAll: true}, verbs.QPConfig{})
	a.Send(inlineWrite(1, b), inlineWrite(2, b))
	assert.EqualValues(t, 1, a.Next().ID)
	assert.EqualValues(t, 2, a.Next().ID)
}
