package emulator_test

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/emulator/qlnxr"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

const (
	patience   = time.Minute
	memorySize = 8192
	everything = verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic
	qkey       = 0x1234
)

func onEachFamily(t *testing.T, test func(t *testing.T, family func() emulator.Family)) {
	t.Run("mlx4", func(t *testing.T) { test(t, mlx4.New) })
	t.Run("qlnxr", func(t *testing.T) { test(t, qlnxr.New) })
}

func closeAtEnd[T interface{ Close() error }](t *testing.T, object T, err error) T {
	t.Helper()
	require.NoError(t, err)
	t.Cleanup(func() { _ = object.Close() }) // a test may have closed it; leaks show in Usage
	return object
}

// An end is a host with one of each object.
type end struct {
	t      *testing.T
	fabric *emulator.Fabric
	host   *emulator.Host
	gid    verbs.GID
	device *verbs.Device
	pd     *verbs.PD
	mr     *verbs.MR
	cq     *verbs.CQ
	qp     *verbs.QP
	events chan verbs.EventType
}

// twoEnds have no queue pairs yet.
func twoEnds(t *testing.T, family func() emulator.Family) (a, b *end) {
	fabric := closeAtEnd(t, emulator.NewFabric(), nil)
	return newEnd(t, fabric, family(), "192.0.2.1"), newEnd(t, fabric, family(), "192.0.2.2")
}

func newEnd(t *testing.T, fabric *emulator.Fabric, family emulator.Family, address string) *end {
	ip := netip.MustParseAddr(address)
	host, err := fabric.AddHost(family, ip)
	require.NoError(t, err)
	t.Cleanup(func() { assert.Zero(t, host.Usage()) })

	e := &end{t: t, fabric: fabric, host: host, gid: ip.As16(), events: make(chan verbs.EventType, 8)}
	device, err := verbs.Host(uverbs.NewHost(host)).Open(family.Model().Name)
	e.device = closeAtEnd(t, device, err)
	e.pd = e.newPD()
	e.mr = e.alloc(e.pd, everything)
	cq, err := device.CreateCQ(64)
	e.cq = closeAtEnd(t, cq, err)
	return e
}

func (e *end) newPD() *verbs.PD {
	pd, err := e.device.AllocPD()
	return closeAtEnd(e.t, pd, err)
}

func (e *end) alloc(pd *verbs.PD, access verbs.Access) *verbs.MR {
	mr, err := pd.Alloc(memorySize, access)
	return closeAtEnd(e.t, mr, err)
}

func (e *end) onEvent(event verbs.Event) { e.events <- event.Type }

func (e *end) createQP(kind verbs.QPType, srq *verbs.SRQ) {
	qp, err := e.pd.CreateQP(verbs.QPConfig{
		Type: kind, SendCQ: e.cq, RecvCQ: e.cq, SRQ: srq, OnEvent: e.onEvent,
		Capacity: verbs.Capacity{SendDepth: 16, RecvDepth: 16, SendSegments: 3, RecvSegments: 3, Inline: 64},
	})
	e.qp = closeAtEnd(e.t, qp, err)
}

// settings are what a queue pair is connected with.
type settings struct {
	init verbs.InitAttr
	recv verbs.RecvAttr
	send verbs.SendAttr
}

func (e *end) path() verbs.Path {
	return verbs.Path{Port: 1, Global: true, DestGID: e.gid, HopLimit: 64}
}

// connectTo gives settings that wait for ever, unless adjust changes them.
func (e *end) connectTo(peer *end, adjust ...func(*settings)) {
	s := settings{
		verbs.InitAttr{Port: 1, Access: everything, QKey: qkey},
		verbs.RecvAttr{Path: peer.path(), MTU: verbs.MTU1024, PeerQP: peer.qp.Number(), PeerPSN: 7, RNRTimer: 12, Reads: 1},
		verbs.SendAttr{PSN: 7, RNRRetries: 7, Reads: 1},
	}
	for _, change := range adjust {
		change(&s)
	}
	require.NoError(e.t, e.qp.Init(s.init))
	require.NoError(e.t, e.qp.ReadyToReceive(s.recv))
	require.NoError(e.t, e.qp.ReadyToSend(s.send))
}

func connected(t *testing.T, family func() emulator.Family, kind verbs.QPType, adjust ...func(*settings)) (a, b *end) {
	a, b = twoEnds(t, family)
	a.createQP(kind, nil)
	b.createQP(kind, nil)
	a.connectTo(b, adjust...)
	b.connectTo(a, adjust...)
	return a, b
}

func (e *end) segments(offset, length int) []verbs.Segment {
	return []verbs.Segment{e.mr.Segment(offset, length)}
}

func (e *end) send(request verbs.SendRequest) {
	e.t.Helper()
	request.Flags |= verbs.Signaled
	_, err := e.qp.PostSend([]verbs.SendRequest{request})
	require.NoError(e.t, err)
}

func (e *end) receive(id verbs.RequestID, segments ...verbs.Segment) {
	e.t.Helper()
	_, err := e.qp.PostRecv([]verbs.RecvRequest{{ID: id, Segments: segments}})
	require.NoError(e.t, err)
}

// expect waits for the next completion, by its event.
func (e *end) expect(status verbs.Status) verbs.Completion {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(e.t.Context(), patience)
	defer cancel()
	for {
		require.NoError(e.t, e.cq.Arm())
		var one [1]verbs.Completion
		count, err := e.cq.Poll(one[:])
		require.NoError(e.t, err)
		if count == 1 {
			require.Equal(e.t, status, one[0].Status, one[0].Status.String())
			return one[0]
		}
		require.NoError(e.t, e.cq.Wait(ctx))
	}
}

// expectNothing needs no wait: on a link with no delay, a post does all its work.
func (e *end) expectNothing() {
	e.t.Helper()
	count, err := e.cq.Poll(make([]verbs.Completion, 1))
	require.NoError(e.t, err)
	require.Zero(e.t, count)
}

func (e *end) expectEvent(want verbs.EventType) {
	e.t.Helper()
	select {
	case got := <-e.events:
		require.Equal(e.t, want, got)
	case <-time.After(patience):
		require.Fail(e.t, "no event", want.String())
	}
}

func (e *end) requireState(want verbs.QPState) {
	e.t.Helper()
	state, err := e.qp.State()
	require.NoError(e.t, err)
	require.Equal(e.t, want, state)
}
