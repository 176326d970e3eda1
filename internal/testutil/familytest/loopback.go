// Package familytest has the tests that suit several emulated adapters, and the
// means for a family's own. They drive the adapter through its real back end.
package familytest

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

var address = netip.MustParseAddr("192.0.2.1")

const qKey = 0x11111111

// A Loopback is two queue pairs of one emulated adapter. Nothing delays the fabric, so
// a post returns with its completions written.
type Loopback struct {
	t               *testing.T
	Host            *emulator.Host
	Device          *verbs.Device
	PD              *verbs.PD
	Memory          *verbs.MR
	Sends, Receives *verbs.CQ
	From, To        *verbs.QP
	SRQ             *verbs.SRQ
	Path            verbs.Path
}

// NewLoopback connects two queue pairs. With shared, To receives through an SRQ.
func NewLoopback(t *testing.T, family emulator.Family, kind verbs.QPType, shared bool) *Loopback {
	host, err := verbstest.Keep(emulator.NewFabric(), nil)(t).AddHost(family, address)
	require.NoError(t, err)
	t.Cleanup(func() { assert.Zero(t, host.Usage()) })
	device := verbstest.Keep(verbs.Host(uverbs.NewHost(host)).Open(family.Model().Name))(t)

	const access = verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic
	p := &Loopback{t: t, Host: host, Device: device, PD: verbstest.Keep(device.AllocPD())(t)}
	port, err := device.QueryPort(1)
	require.NoError(t, err)
	gids, err := device.GIDs(1)
	require.NoError(t, err)
	p.Path = verbs.Path{Port: 1, Global: true, DestGID: gids[0].GID, DestLID: port.LID}
	p.Memory = verbstest.Keep(p.PD.Alloc(4096, access))(t)
	p.Sends, p.Receives = verbstest.Keep(device.CreateCQ(7))(t), verbstest.Keep(device.CreateCQ(7))(t)
	config := verbs.QPConfig{
		Type: kind, SendCQ: p.Sends, RecvCQ: p.Receives, SignalAll: true,
		Capacity: verbs.Capacity{SendDepth: 4, SendSegments: 3, RecvDepth: 8, RecvSegments: 3, Inline: 128},
	}
	p.From = verbstest.Keep(p.PD.CreateQP(config))(t)
	if shared {
		p.SRQ = verbstest.Keep(p.PD.CreateSRQ(verbs.SRQConfig{Depth: 7, Segments: 3}))(t)
		config.SRQ, config.Capacity.RecvDepth, config.Capacity.RecvSegments = p.SRQ, 0, 0
	}
	p.To = verbstest.Keep(p.PD.CreateQP(config))(t)
	p.connect()
	return p
}

func (p *Loopback) connect() {
	for qp, peer := range map[*verbs.QP]*verbs.QP{p.From: p.To, p.To: p.From} {
		require.NoError(p.t, qp.Init(verbs.InitAttr{Port: 1, Access: verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic, QKey: qKey}))
		require.NoError(p.t, qp.ReadyToReceive(verbs.RecvAttr{Path: p.Path, MTU: verbs.MTU1024, PeerQP: peer.Number(), Reads: 1}))
		require.NoError(p.t, qp.ReadyToSend(verbs.SendAttr{AckTimeout: 14, Reads: 1}))
	}
}

// Segments cuts up the memory from an offset on.
func (p *Loopback) Segments(offset int, lengths ...int) (segments []verbs.Segment) {
	for _, length := range lengths {
		segments, offset = append(segments, p.Memory.Segment(offset, length)), offset+length
	}
	return segments
}

// inbox is where in the memory receives put their messages.
const inbox = 2048

// Offer posts a receive for To.
func (p *Loopback) Offer(id verbs.RequestID, lengths ...int) {
	post := p.To.PostRecv
	if p.SRQ != nil {
		post = p.SRQ.PostRecv
	}
	_, err := post([]verbs.RecvRequest{{ID: id, Segments: p.Segments(inbox, lengths...)}})
	require.NoError(p.t, err)
}

// Drain polls once.
func (p *Loopback) Drain(cq *verbs.CQ) []verbs.Completion {
	completions := make([]verbs.Completion, 64)
	count, err := cq.Poll(completions)
	require.NoError(p.t, err)
	return completions[:count]
}

// Send posts a request, and returns the completions that the send queue has then.
func (p *Loopback) Send(request verbs.SendRequest) []verbs.Completion {
	_, err := p.From.PostSend([]verbs.SendRequest{request})
	require.NoError(p.t, err)
	return p.Drain(p.Sends)
}

// MustSend is Send for a request that succeeds.
func (p *Loopback) MustSend(request verbs.SendRequest) verbs.Completion {
	completions := p.Send(request)
	require.Len(p.t, completions, 1)
	require.Equal(p.t, verbs.Success, completions[0].Status)
	return completions[0]
}

// Deliver has one empty message arrive.
func (p *Loopback) Deliver(id verbs.RequestID, flags verbs.SendFlags) {
	p.Offer(id)
	p.MustSend(verbs.SendRequest{Op: verbs.OpSend, Flags: flags})
}

func (p *Loopback) receivedIDs() (ids []verbs.RequestID) {
	for _, completion := range p.Drain(p.Receives) {
		ids = append(ids, completion.ID)
	}
	return ids
}
