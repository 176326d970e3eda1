package qlnxr

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

func TestRunningOutOfWindowsSaysWhatToDo(t *testing.T) {
	k := linuxKernel()
	k.failures[uverbs.CmdGetContext] = syscall.EINVAL
	_, err := k.open()
	require.ErrorIs(t, err, syscall.EINVAL)
	require.ErrorContains(t, err, "no doorbell window")

	k.failures[uverbs.CmdGetContext] = syscall.EACCES
	_, err = k.open()
	require.ErrorIs(t, err, syscall.EACCES)
	assert.NotErrorIs(t, err, errNoWindow)
}

func TestAContextThatCannotHoldDescriptorsIsRefused(t *testing.T) {
	for name, spoil := range map[string]func(*contextResponse){
		"short sends":    func(r *contextResponse) { r.SendElements = 17 },
		"short receives": func(r *contextResponse) { r.RecvElements = 3 },
		"huge sends":     func(r *contextResponse) { r.SendElements = 1 << 30 },
		"no window":      func(r *contextResponse) { r.WindowSize = 0 },
	} {
		k := linuxKernel()
		spoil(uverbs.View[contextResponse](k.replies[uverbs.CmdGetContext]))
		_, err := k.open()
		require.ErrorContains(t, err, "qlnxr: the kernel", name)
		assert.Zero(t, k.held, name)
	}
}

func TestFreeBSDReplies(t *testing.T) {
	k := linuxKernel()
	k.info.ABI = abiFreeBSD
	k.replies = map[uverbs.Command][]byte{
		uverbs.CmdGetContext: unhex(testLimits + "01 01 0400 ffffffff"),
		uverbs.CmdAllocPD:    unhex("09000000"),
		uverbs.CmdCreateCQ:   unhex("60020000 0700 ffff"),
		uverbs.CmdCreateQP:   unhex("51000000 01000000 10020000 2100 ffff c8020000 2000 ffff 00000000"),
		uverbs.CmdCreateSRQ:  unhex("0500"),
	}
	assert.Len(t, uverbs.Bytes(&freeBSDContextResponse{}), 48)
	r := newRig(t, k, Options{DPM: true, EDPM: true})
	assert.Empty(t, k.requests[uverbs.CmdGetContext])
	assert.Empty(t, k.pages, "there are no recovery pages")
	pd, err := r.device.AllocPD()
	require.NoError(t, err)
	assert.EqualValues(t, 9, pd.Number)
	assert.EqualValues(t, 5, r.newSRQ(nil).Number())

	r.send(driver.SendRequest{Op: driver.OpSend, Inline: []byte{0xaa}})
	r.write(entry{first: 1})
	r.poll(1)
	r.send(driver.SendRequest{Op: driver.OpSend})
	r.receive(r.qp, 1)
	assert.Equal(t, []string{
		store(0, "2100 0100 42040100 aa00000000000000"), // EDPM in its older mode
		store(0x260, "0700 0001 01000000"),
		store(0x210, "2100 0200"), // no legacy DPM
		store(0x2c8, "2000 0100"),
	}, r.takeStores())
}

func TestRingsAreAnnouncedAsWholePages(t *testing.T) {
	r := newRig(t, linuxKernel())
	page := os.Getpagesize()
	assert.Equal(t, unhex("07000000 00000000"), r.requests[uverbs.CmdGetContext])
	assert.Equal(t, page/cqeSize-1, r.cq.Entries())
	assert.Equal(t, extent{Address: uverbs.Address(r.cq.next.memory), Size: uint64(page)}, *uverbs.View[extent](r.requests[uverbs.CmdCreateCQ]))
	assert.Equal(t, createQPRequest{
		HandleLow:   1,
		SendAddress: uverbs.Address(r.qp.send.memory), SendSize: uint64(page),
		RecvAddress: uverbs.Address(r.qp.recv.memory), RecvSize: uint64(page),
	}, *uverbs.View[createQPRequest](r.requests[uverbs.CmdCreateQP]))

	empty := r.newQP(func(request *driver.QPRequest) { request.QPCaps = uverbs.QPCaps{} })
	assert.Equal(t, uverbs.QPCaps{MaxSendWR: 1, MaxRecvWR: 1}, empty.Caps())
}

func TestQueuePairsThatTheAdapterLacksAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		kernel *scriptedKernel
		change func(*driver.QPRequest)
		want   error
	}{
		"UD":           {linuxKernel(), func(r *driver.QPRequest) { r.QPType = uverbs.QPTypeUD }, driver.ErrNotOffered},
		"UC":           {linuxKernel(), func(r *driver.QPRequest) { r.QPType = uverbs.QPTypeUC }, driver.ErrNotOffered},
		"XRC on iWARP": {iwarpKernel(), func(r *driver.QPRequest) { r.QPType = uverbs.QPTypeXRCSend }, driver.ErrNotOffered},
		"segments":     {linuxKernel(), func(r *driver.QPRequest) { r.MaxRecvSGE = 5 }, driver.ErrInvalid},
		"inline":       {linuxKernel(), func(r *driver.QPRequest) { r.MaxInlineData = 257 }, driver.ErrInvalid},
		"send depth":   {linuxKernel(), func(r *driver.QPRequest) { r.MaxSendWR = 1 << 15 }, driver.ErrInvalid},
		"recv depth":   {linuxKernel(), func(r *driver.QPRequest) { r.MaxRecvWR = 1 << 15 }, driver.ErrInvalid},
	} {
		r := newRig(t, c.kernel)
		held, request := r.held, r.qpRequest()
		c.change(&request)
		_, err := r.device.CreateQP(request)
		require.ErrorIs(t, err, c.want, name)
		assert.Equal(t, held, r.held, name)
	}
}

func TestOtherThingsThatTheAdapterLacksAreRefused(t *testing.T) {
	r := newRig(t, iwarpKernel())
	require.ErrorIs(t, r.qp.Modify(uverbs.ModifyQPRequest{AttrMask: uverbs.QPAttrState, QPState: uverbs.QPReset}), driver.ErrNotOffered)
	_, err := r.device.CreateCQ(driver.CQRequest{CreateCQRequest: uverbs.CreateCQRequest{CQE: 1}, Timestamps: true})
	require.ErrorIs(t, err, driver.ErrNotOffered)
	_, err = r.device.CreateCQ(driver.CQRequest{CreateCQRequest: uverbs.CreateCQRequest{CQE: 0x7fff80}})
	require.ErrorIs(t, err, driver.ErrInvalid)
	_, err = r.device.CreateSRQ(driver.SRQRequest{CreateSRQRequest: uverbs.CreateSRQRequest{MaxWR: 1, MaxSGE: 5}})
	require.ErrorIs(t, err, driver.ErrInvalid)
	_, err = r.device.CreateSRQ(driver.SRQRequest{XRC: &driver.XRCTarget{CQ: r.cq}})
	require.ErrorIs(t, err, driver.ErrNotOffered)
}

func TestAddressHandlesAreTheKernels(t *testing.T) {
	r := newRig(t, linuxKernel())
	ah, err := r.device.CreateAH(driver.PD{}, driver.Path{})
	require.NoError(t, err)
	assert.True(t, ah.InKernel)

	r.failures[uverbs.CmdCreateAH] = syscall.EOPNOTSUPP
	_, err = r.device.CreateAH(driver.PD{}, driver.Path{})
	assert.ErrorIs(t, err, driver.ErrNotOffered)
}

func TestFailedCreationLeavesNothing(t *testing.T) {
	createCQ := func(r *rig) error {
		_, err := r.device.CreateCQ(driver.CQRequest{CreateCQRequest: uverbs.CreateCQRequest{CQE: 1}})
		return err
	}
	createQP := func(r *rig) error { _, err := r.device.CreateQP(r.qpRequest()); return err }
	createSRQ := func(r *rig) error { _, err := r.device.CreateSRQ(driver.SRQRequest{}); return err }
	fail := func(cmd uverbs.Command) func(*rig) { return func(r *rig) { r.failures[cmd] = syscall.ENOMEM } }
	move := func(cmd uverbs.Command, field int, to uint32) func(*rig) {
		return func(r *rig) { le.PutUint32(r.replies[cmd][field:], to) }
	}
	for name, c := range map[string]struct {
		spoil  func(*rig)
		create func(*rig) error
		want   string
	}{
		"CQ refused":             {fail(uverbs.CmdCreateCQ), createCQ, "create CQ"},
		"QP refused":             {fail(uverbs.CmdCreateQP), createQP, "create QP"},
		"SRQ refused":            {fail(uverbs.CmdCreateSRQ), createSRQ, "create SRQ"},
		"CQ of another size":     {func(r *rig) { r.extraCQE = 128 }, createCQ, "over a ring of"},
		"CQ doorbell misaligned": {move(uverbs.CmdCreateCQ, 0, 0x264), createCQ, "doorbell of 8 bytes at 0x264"},
		"send doorbell outside":  {move(uverbs.CmdCreateQP, 8, 0x1000), createQP, "doorbell of 4 bytes at 0x1000"},
		"second doorbell far":    {move(uverbs.CmdCreateQP, 24, 0xfffffffc), createQP, "at 0xfffffffc"},
		"no recovery page":       {func(r *rig) { r.mapError = syscall.ENOMEM }, createQP, "recovery page"},
	} {
		r := newRig(t, iwarpKernel())
		held := r.held
		c.spoil(r)
		require.ErrorContains(t, c.create(r), c.want, name)
		assert.Equal(t, held, r.held, name)
		assert.Nil(t, r.cq.qps.Find(r.qp.handle+1), name)
	}
}

func TestDestroyFreesMemoryEvenIfTheKernelFails(t *testing.T) {
	r := newRig(t, linuxKernel())
	shared := r.newSRQ(nil)
	r.failures[uverbs.CmdDestroyQP] = syscall.EIO
	require.ErrorIs(t, r.qp.Destroy(), syscall.EIO)
	require.NoError(t, shared.Destroy())
	require.NoError(t, r.cq.Destroy())
	require.NoError(t, r.device.Close())
	assert.Equal(t, 1, r.held, "only the kernel's queue pair is left")
}

func TestOnlyRoCERepeatsTheReceiveDoorbellAtRTR(t *testing.T) {
	r := newRig(t, linuxKernel())
	r.receive(r.qp, 1, 2)
	r.takeStores()
	r.move(uverbs.QPRTR)
	assert.Equal(t, []string{store(0x2c8, "2000 0200")}, r.takeStores())

	r = newRig(t, iwarpKernel())
	r.move(uverbs.QPRTR)
	assert.Empty(t, r.takeStores())
}

func TestResetStartsOver(t *testing.T) {
	r := newRig(t, linuxKernel())
	r.send(driver.SendRequest{ID: 1, Op: driver.OpSend, Flags: driver.Signaled})
	r.receive(r.qp, 2)
	r.write(entry{first: 1})
	r.write(entry{kind: typeRecv})
	r.move(uverbs.QPReset)
	assert.Zero(t, le.Uint64(r.pages[sendRecovery]))
	assert.Zero(t, le.Uint64(r.pages[recvRecovery]))
	r.takeStores()

	r.send(driver.SendRequest{ID: 3, Op: driver.OpWrite, Flags: driver.Signaled})
	r.receive(r.qp, 4)
	assertStarts(t, "00000000 00000000 00000000 03 01 02 00", r.qp.send.memory)
	assert.Equal(t, []string{store(0x210, "2100 0100"), store(0x2c8, "2000 0100")}, r.takeStores())
	assert.Empty(t, r.poll(4), "entries from before the reset must not end the new requests")
}
