package verbs_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// scriptedHandle is what a script calls each object that it makes up.
const scriptedHandle = 7777

// A script takes the commands for XRC and raw packets, which neither Soft-RoCE
// nor the emulator has, and notes them.
type script struct {
	qps   []uverbs.CreateQPRequest
	srq   uverbs.CreateXSRQRequest
	masks []uint32
}

func (s *script) command(file uverbs.DeviceFile, cmd uverbs.Command, request, response []byte, private uverbs.Private) error {
	switch cmd {
	case uverbs.CmdOpenXRCD:
		*uverbs.View[uverbs.Handle](response) = scriptedHandle
		return nil
	case uverbs.CmdCloseXRCD:
		return nil
	case uverbs.CmdCreateXSRQ:
		s.srq = *uverbs.View[uverbs.CreateXSRQRequest](request)
		cmd, request = uverbs.CmdCreateSRQ, uverbs.Bytes(&uverbs.CreateSRQRequest{PDHandle: s.srq.PDHandle, MaxWR: s.srq.MaxWR, MaxSGE: s.srq.MaxSGE})
	case uverbs.CmdCreateQP:
		asked := *uverbs.View[uverbs.CreateQPRequest](request)
		s.qps = append(s.qps, asked)
		*uverbs.View[uverbs.CreateQPResponse](response) = uverbs.CreateQPResponse{QPHandle: scriptedHandle, QPN: uint32(len(s.qps)), QPCaps: asked.QPCaps}
		return nil
	case uverbs.CmdModifyQP:
		s.masks = append(s.masks, uverbs.View[uverbs.ModifyQPRequest](request).AttrMask)
		return nil
	case uverbs.CmdDestroyQP:
		return nil
	}
	return file.Command(cmd, request, response, private)
}

func TestCommandsForXRCAndRawPackets(t *testing.T) {
	var s script
	r := open(t, edited{Kernel: emulate(t, mlx4.New()), command: s.command})
	cq := verbstest.Keep(r.Device.CreateCQ(8))(t)
	domain := verbstest.Keep(r.Device.AllocXRCDomain())(t)
	srq := verbstest.Keep(r.PD.CreateSRQ(verbs.SRQConfig{Depth: 4, Segments: 1, Domain: domain, CQ: cq}))(t)
	assert.EqualValues(t, scriptedHandle, s.srq.XRCDHandle)
	require.ErrorIs(t, domain.Close(), verbs.ErrInUse)
	require.ErrorIs(t, cq.Close(), verbs.ErrInUse)
	require.ErrorIs(t, errorOf(r.PD.CreateQP(r.Config(verbs.QPConfig{SRQ: srq}))), verbs.ErrInvalid)

	capacity := verbs.Capacity{SendDepth: 4, SendSegments: 1, RecvDepth: 4, RecvSegments: 1}
	receiver := verbstest.Keep(domain.CreateQP(nil))(t)
	sender := verbstest.Keep(r.PD.CreateQP(verbs.QPConfig{Type: verbs.XRCSend, SendCQ: cq, Capacity: capacity}))(t)
	raw := verbstest.Keep(r.PD.CreateQP(verbs.QPConfig{Type: verbs.RawPacket, SendCQ: cq, RecvCQ: cq, Capacity: capacity}))(t)
	assert.EqualValues(t, scriptedHandle, s.qps[0].PDHandle)
	assert.Equal(t, s.srq.CQHandle, s.qps[1].SendCQHandle)
	assert.Zero(t, s.qps[1].MaxRecvWR)

	// The masks are what Linux's table of state changes requires of each type.
	for i, c := range []struct {
		qp    *verbs.QP
		kind  uverbs.QPType
		masks []uint32
	}{
		{receiver, uverbs.QPTypeXRCRecv, []uint32{0x39, 0x129181, 0x10201}},
		{sender, uverbs.QPTypeXRCSend, []uint32{0x39, 0x101181, 0x12e01}},
		{raw, uverbs.QPTypeRawPacket, []uint32{0x21, 0x1, 0x1}},
	} {
		s.masks = nil
		require.NoError(t, errors.Join(c.qp.Init(verbs.InitAttr{Port: 1}),
			c.qp.ReadyToReceive(verbs.RecvAttr{Path: r.Path, MTU: verbs.MTU1024}), c.qp.ReadyToSend(verbs.SendAttr{})))
		assert.Equal(t, c.kind, s.qps[i].QPType)
		assert.Equal(t, c.masks, s.masks)
	}
	require.ErrorIs(t, errorOf(receiver.PostSend(make([]verbs.SendRequest, 1))), verbs.ErrInvalid)
	require.ErrorIs(t, errorOf(receiver.PostRecv(make([]verbs.RecvRequest, 1))), verbs.ErrInvalid)
	require.ErrorIs(t, errorOf(sender.PostRecv(make([]verbs.RecvRequest, 1))), verbs.ErrInvalid)
	require.ErrorIs(t, errorOf(raw.PostSend([]verbs.SendRequest{{Op: verbs.OpWrite}})), verbs.ErrInvalid)
}

func TestDeviceThatLacksXRCSaysSo(t *testing.T) {
	require.ErrorIs(t, errorOf(open(t, emulate(t, mlx4.New())).Device.AllocXRCDomain()), verbs.ErrNotOffered)
}
