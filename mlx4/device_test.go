package mlx4

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

func TestOpenFailsCleanly(t *testing.T) {
	for name, test := range map[string]struct {
		spoil func(*kernel)
		want  string
	}{
		"context":      {func(k *kernel) { k.refuse[uverbs.CmdGetContext] = syscall.EAGAIN }, "get context"},
		"device query": {func(k *kernel) { k.refuse[uverbs.CmdQueryDevice] = syscall.EIO }, "query device"},
		"port query":   {func(k *kernel) { k.refuse[uverbs.CmdQueryPort] = syscall.EIO }, "query port"},
		"doorbells":    {func(k *kernel) { k.refusePage[0] = syscall.EINVAL }, "mapping the doorbells"},
		"no CQE size":  {func(k *kernel) { k.cqeStride = 0 }, "CQEs of 0 bytes"},
		"odd CQE size": {func(k *kernel) { k.cqeStride = 48 }, "CQEs of 48 bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKernel(t)
			test.spoil(k)
			_, err := k.tryOpen()
			assert.ErrorContains(t, err, test.want)
		})
	}
}

func TestRefusedCommandsLeaveNoMemory(t *testing.T) {
	k, _, c := newRC(t)
	before := len(k.blocks)
	for _, cmd := range []uverbs.Command{uverbs.CmdCreateCQ, uverbs.CmdCreateQP, uverbs.CmdCreateSRQ, uverbs.CmdResizeCQ} {
		k.refuse[cmd] = syscall.ENOMEM
	}
	_, err := k.device.CreateCQ(driver.CQRequest{CreateCQRequest: uverbs.CreateCQRequest{CQE: 1}})
	require.ErrorIs(t, err, syscall.ENOMEM)
	_, err = k.device.CreateQP(qpRequest(uverbs.QPTypeRC, c))
	require.ErrorIs(t, err, syscall.ENOMEM)
	_, err = k.device.CreateSRQ(driver.SRQRequest{})
	require.ErrorIs(t, err, syscall.ENOMEM)
	require.ErrorIs(t, c.Resize(1000), syscall.ENOMEM)
	assert.Equal(t, 63, c.Entries())

	q := func() *qp {
		delete(k.refuse, uverbs.CmdCreateQP)
		return k.createQP(qpRequest(uverbs.QPTypeRC, c))
	}()
	k.refuse[uverbs.CmdDestroyQP] = syscall.EIO
	require.ErrorIs(t, q.Destroy(), syscall.EIO)
	clear(k.refuse)
	assert.Len(t, k.blocks, before)
}

func TestRingSizes(t *testing.T) {
	type caps = uverbs.QPCaps
	for name, test := range map[string]struct {
		kind       uverbs.QPType
		want       caps
		send, recv mlx.Shape
		granted    [3]uint32 // sends, their segments, inline bytes
	}{
		"usual":            {uverbs.QPTypeRC, usualCaps, mlx.Shape{Slots: 32, Stride: 256}, mlx.Shape{Slots: 16, Stride: 32}, [3]uint32{23, 14, 208}},
		"nothing":          {uverbs.QPTypeRC, caps{}, mlx.Shape{Slots: 64, Stride: 64}, mlx.Shape{Slots: 1, Stride: 16}, [3]uint32{31, 2, 28}},
		"one line, full":   {uverbs.QPTypeUC, caps{MaxSendWR: 31, MaxInlineData: 28}, mlx.Shape{Slots: 64, Stride: 64}, mlx.Shape{Slots: 1, Stride: 16}, [3]uint32{31, 2, 28}},
		"one byte more":    {uverbs.QPTypeUC, caps{MaxInlineData: 29}, mlx.Shape{Slots: 32, Stride: 128}, mlx.Shape{Slots: 1, Stride: 16}, [3]uint32{15, 6, 88}},
		"one send more":    {uverbs.QPTypeRC, caps{MaxSendWR: 32}, mlx.Shape{Slots: 128, Stride: 64}, mlx.Shape{Slots: 1, Stride: 16}, [3]uint32{95, 2, 28}},
		"datagram":         {uverbs.QPTypeUD, caps{MaxSendSGE: 1}, mlx.Shape{Slots: 32, Stride: 128}, mlx.Shape{Slots: 1, Stride: 16}, [3]uint32{15, 4, 60}},
		"raw":              {uverbs.QPTypeRawPacket, caps{MaxSendSGE: 3}, mlx.Shape{Slots: 64, Stride: 64}, mlx.Shape{Slots: 1, Stride: 16}, [3]uint32{31, 3, 44}},
		"largest":          {uverbs.QPTypeRC, caps{MaxInlineData: 912}, mlx.Shape{Slots: 4, Stride: 1024}, mlx.Shape{Slots: 1, Stride: 16}, [3]uint32{1, 61, 912}},
		"receives rounded": {uverbs.QPTypeRC, caps{MaxRecvWR: 5, MaxRecvSGE: 5}, mlx.Shape{Slots: 64, Stride: 64}, mlx.Shape{Slots: 8, Stride: 128}, [3]uint32{31, 2, 28}},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKernel(t).open()
			request := qpRequest(test.kind, k.newCQ(1))
			request.QPCaps = test.want
			q := k.newQP(request)
			assert.Equal(t, test.send, q.send.Shape)
			assert.Equal(t, test.recv, q.recv.Shape)
			granted := [3]uint32{q.Caps().MaxSendWR, q.Caps().MaxSendSGE, q.Caps().MaxInlineData}
			assert.Equal(t, test.granted, granted)

			told := uverbs.View[createQPRequest](k.requests[uverbs.CmdCreateQP][1])
			toldShape := mlx.Shape{Slots: 1 << told.LogSendSlots, Stride: 1 << told.LogSendStride}
			assert.Equal(t, test.send, toldShape)
			first := q.send.Ring
			if test.recv.Stride > test.send.Stride {
				first = q.recv.Ring
			}
			assert.Equal(t, uverbs.Address(first.Memory), told.Rings, "the larger stride comes first")

			// The kernel refuses a receive ring of nothing.
			generic := uverbs.View[uverbs.CreateQPRequest](k.requests[uverbs.CmdCreateQP][0])
			assert.Equal(t, max(test.want.MaxRecvWR, 1), generic.MaxRecvWR)
			assert.Equal(t, max(test.want.MaxRecvSGE, 1), generic.MaxRecvSGE)
		})
	}
}

func TestSizesBeyondAnyAdapter(t *testing.T) {
	k, _, c := newRC(t)
	for _, caps := range []uverbs.QPCaps{
		{MaxInlineData: 913}, {MaxSendSGE: 62}, {MaxRecvSGE: 65}, {MaxSendWR: 1<<32 - 1}, {MaxRecvWR: 1<<15 + 1},
	} {
		request := qpRequest(uverbs.QPTypeRC, c)
		request.QPCaps = caps
		_, err := k.device.CreateQP(request)
		require.ErrorIs(t, err, driver.ErrInvalid, "%+v", caps)
	}
	for _, request := range []uverbs.CreateSRQRequest{{MaxWR: 1 << 16}, {MaxSGE: 65}} {
		_, err := k.device.CreateSRQ(driver.SRQRequest{CreateSRQRequest: request})
		require.ErrorIs(t, err, driver.ErrInvalid, "%+v", request)
	}
	require.ErrorIs(t, c.Resize(0), driver.ErrInvalid)
	require.ErrorIs(t, c.Resize(1<<22), driver.ErrInvalid)
}

func TestKernelThatSizesTheReceiveRingOtherwise(t *testing.T) {
	k := newKernel(t).open()
	k.after = func(cmd uverbs.Command, response []byte) {
		if cmd == uverbs.CmdCreateQP {
			uverbs.View[uverbs.CreateQPResponse](response).MaxRecvWR *= 2
		}
	}
	_, err := k.device.CreateQP(qpRequest(uverbs.QPTypeRC, k.newCQ(1)))
	require.ErrorContains(t, err, "a ring for 32 receives of 2 segments, not 16 of 2")
	assert.Contains(t, k.requests, uverbs.CmdDestroyQP)
}
