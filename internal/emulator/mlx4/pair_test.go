package mlx4_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/verbs"
)

var address = netip.MustParseAddr("192.0.2.1")

const qKey = 0x11111111

// A pair is two queue pairs of one emulated adapter, driven by the real back end.
// Nothing delays the fabric, so a post returns with its completions written.
type pair struct {
	t               *testing.T
	pd              *verbs.PD
	memory          *verbs.MR
	sends, receives *verbs.CQ
	from, to        *verbs.QP
	srq             *verbs.SRQ
	path            verbs.Path
}

// keep closes an object at the end of the test.
func keep[T interface{ Close() error }](object T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, object.Close()) })
		return object
	}
}

func newPair(t *testing.T, family emulator.Family, kind verbs.QPType, shared bool) *pair {
	host, err := keep(emulator.NewFabric(), nil)(t).AddHost(family, address)
	require.NoError(t, err)
	t.Cleanup(func() { assert.Zero(t, host.Usage()) })
	device := keep(verbs.Host{Kernel: host}.Open("mlx4_0"))(t)

	const access = verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic
	p := &pair{t: t, pd: keep(device.AllocPD())(t), path: verbs.Path{Port: 1, Global: true, DestGID: address.As16()}}
	p.memory = keep(p.pd.Alloc(4096, access))(t)
	p.sends, p.receives = keep(device.CreateCQ(7))(t), keep(device.CreateCQ(7))(t)
	config := verbs.QPConfig{
		Type: kind, SendCQ: p.sends, RecvCQ: p.receives, SignalAll: true,
		Capacity: verbs.Capacity{SendDepth: 4, SendSegments: 3, RecvDepth: 8, RecvSegments: 3, Inline: 128},
	}
	p.from = keep(p.pd.CreateQP(config))(t)
	if shared {
		p.srq = keep(p.pd.CreateSRQ(verbs.SRQConfig{Depth: 7, Segments: 3}))(t)
		config.SRQ, config.Capacity.RecvDepth, config.Capacity.RecvSegments = p.srq, 0, 0
	}
	p.to = keep(p.pd.CreateQP(config))(t)
	p.connect()
	return p
}

func (p *pair) connect() {
	for qp, peer := range map[*verbs.QP]*verbs.QP{p.from: p.to, p.to: p.from} {
		require.NoError(p.t, qp.Init(verbs.InitAttr{Port: 1, Access: verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic, QKey: qKey}))
		require.NoError(p.t, qp.ReadyToReceive(verbs.RecvAttr{Path: p.path, MTU: verbs.MTU1024, PeerQP: peer.Number(), Reads: 1}))
		require.NoError(p.t, qp.ReadyToSend(verbs.SendAttr{AckTimeout: 14, Reads: 1}))
	}
}

func (p *pair) segments(offset int, lengths ...int) (segments []verbs.Segment) {
	for _, length := range lengths {
		segments, offset = append(segments, p.memory.Segment(offset, length)), offset+length
	}
	return segments
}

// inbox is where in the memory receives put their messages.
const inbox = 2048

func (p *pair) offer(id verbs.RequestID, lengths ...int) {
	post := p.to.PostRecv
	if p.srq != nil {
		post = p.srq.PostRecv
	}
	_, err := post([]verbs.RecvRequest{{ID: id, Segments: p.segments(inbox, lengths...)}})
	require.NoError(p.t, err)
}

func (p *pair) drain(cq *verbs.CQ) []verbs.Completion {
	completions := make([]verbs.Completion, 64)
	count, err := cq.Poll(completions)
	require.NoError(p.t, err)
	return completions[:count]
}

// send posts a request, and returns the completions that the send queue has then.
func (p *pair) send(request verbs.SendRequest) []verbs.Completion {
	_, err := p.from.PostSend([]verbs.SendRequest{request})
	require.NoError(p.t, err)
	return p.drain(p.sends)
}

func (p *pair) mustSend(request verbs.SendRequest) verbs.Completion {
	completions := p.send(request)
	require.Len(p.t, completions, 1)
	require.Equal(p.t, verbs.Success, completions[0].Status)
	return completions[0]
}

// deliver has one empty message arrive.
func (p *pair) deliver(id verbs.RequestID, flags verbs.SendFlags) {
	p.offer(id)
	p.mustSend(verbs.SendRequest{Op: verbs.OpSend, Flags: flags})
}

func (p *pair) receivedIDs() (ids []verbs.RequestID) {
	for _, completion := range p.drain(p.receives) {
		ids = append(ids, completion.ID)
	}
	return ids
}
