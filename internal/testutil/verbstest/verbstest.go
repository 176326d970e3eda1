// Package verbstest sets up queue pairs for tests, on a real or emulated device,
// through the public API alone. Any error fails the test, and all that is made
// is closed when the test ends.
package verbstest

import (
	"context"
	"io"
	"net/netip"
	"testing"
	"time"

	"github.com/rdmaconn/rdmaconn/verbs"
)

// The settings of an End.
const (
	MemorySize = 64 << 10
	QKey       = 0x11111111
	Reads      = 4
	AllAccess  = verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic
)

// patience bounds every wait. It is no measure of speed.
const patience = time.Minute

// A Rig is an open device with one protection domain.
type Rig struct {
	t      testing.TB
	Device *verbs.Device
	PD     *verbs.PD
	// Path leads from port 1 to itself: by LID, or by RoCE v2 over IPv4.
	Path verbs.Path
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Keep takes the results of a call that makes an object: Keep(create())(t).
func Keep[Object io.Closer](object Object, err error) func(testing.TB) Object {
	return func(t testing.TB) Object {
		t.Helper()
		check(t, err)
		t.Cleanup(func() {
			if err := object.Close(); err != nil && err != verbs.ErrClosed { //nolint:errorlint // bare, the test has closed it
				t.Errorf("closing a %T: %v", object, err)
			}
		})
		return object
	}
}

// Open opens the host's first device.
func Open(t testing.TB, host verbs.Host, options ...verbs.Option) *Rig {
	devices, err := host.Devices()
	check(t, err)
	r := &Rig{t: t, Device: Keep(host.Open(devices[0].Name, options...))(t)}
	r.PD = Keep(r.Device.AllocPD())(t)
	port, err := r.Device.QueryPort(1)
	check(t, err)
	r.Path = verbs.Path{Port: 1, DestLID: port.LID}
	entries, err := r.Device.GIDs(1)
	check(t, err)
	for _, entry := range entries {
		if entry.RoCEv2 && netip.AddrFrom16(entry.GID).Is4In6() {
			r.Path = verbs.Path{Port: 1, Global: true, DestGID: entry.GID, SourceGIDIndex: entry.Index, HopLimit: 1}
		}
	}
	return r
}

// An End is a queue pair with its CQ and some memory.
type End struct {
	*verbs.QP
	rig    *Rig
	CQ     *verbs.CQ
	Memory *verbs.MR
}

// Config fills in what a test has left out: a CQ, and a modest capacity.
func (r *Rig) Config(config verbs.QPConfig) verbs.QPConfig {
	if config.SendCQ == nil {
		config.SendCQ = Keep(r.Device.CreateCQ(1000))(r.t)
	}
	if config.RecvCQ == nil {
		config.RecvCQ = config.SendCQ
	}
	if config.Capacity == (verbs.Capacity{}) {
		config.Capacity = verbs.Capacity{SendDepth: 16, RecvDepth: 16, SendSegments: 2, RecvSegments: 2, Inline: 64}
	}
	return config
}

// NewEnd makes a queue pair in the reset state.
func (r *Rig) NewEnd(config verbs.QPConfig) *End {
	config = r.Config(config)
	memory := Keep(r.PD.Alloc(MemorySize, AllAccess))(r.t)
	return &End{rig: r, CQ: config.RecvCQ, Memory: memory, QP: Keep(r.PD.CreateQP(config))(r.t)}
}

// ConnectedEnds makes two ends and connects them.
func (r *Rig) ConnectedEnds(first, second verbs.QPConfig) (a, b *End) {
	a, b = r.NewEnd(first), r.NewEnd(second)
	a.Connect(b.Number(), 0)
	b.Connect(a.Number(), 0)
	return a, b
}

// Connect takes the end from the reset state to where it can send, from PSN 0.
func (e *End) Connect(peer verbs.QPNumber, peerPSN verbs.PSN) {
	t := e.rig.t
	t.Helper()
	check(t, e.Init(verbs.InitAttr{Port: 1, Access: AllAccess, QKey: QKey}))
	check(t, e.ReadyToReceive(verbs.RecvAttr{
		Path: e.rig.Path, MTU: verbs.MTU1024, PeerQP: peer, PeerPSN: peerPSN, RNRTimer: 12, Reads: Reads,
	}))
	check(t, e.ReadyToSend(verbs.SendAttr{AckTimeout: 18, Retries: 6, RNRRetries: 7, Reads: Reads}))
}

// Send posts requests.
func (e *End) Send(requests ...verbs.SendRequest) {
	e.rig.t.Helper()
	_, err := e.PostSend(requests)
	check(e.rig.t, err)
}

// Receive posts one receive.
func (e *End) Receive(id verbs.RequestID, segments ...verbs.Segment) {
	e.rig.t.Helper()
	_, err := e.PostRecv([]verbs.RecvRequest{{ID: id, Segments: segments}})
	check(e.rig.t, err)
}

// Next sleeps until there is a completion, which must be a success.
func (e *End) Next() verbs.Completion {
	t := e.rig.t
	t.Helper()
	completion := Next(t, e.CQ)
	if completion.Status != verbs.Success {
		t.Fatalf("request %d: %v", completion.ID, completion.Status)
	}
	return completion
}

// Next sleeps until a CQ has a completion.
func Next(t testing.TB, cq *verbs.CQ) verbs.Completion {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var one [1]verbs.Completion
	for armed := false; ; armed = !armed {
		count, err := cq.Poll(one[:])
		check(t, err)
		switch {
		case count == 1:
			return one[0]
		case armed:
			check(t, cq.Wait(ctx))
		default:
			check(t, cq.Arm())
		}
	}
}
