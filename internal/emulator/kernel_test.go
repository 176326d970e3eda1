package emulator_test

import (
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// These tests send the commands that package verbs would stop first.

// A tap keeps the device file that package verbs opens.
type tap struct {
	*emulator.Host
	file uverbs.Device
}

func (k *tap) OpenDevice(info uverbs.DeviceInfo) (uverbs.DeviceFile, error) {
	file, err := k.Host.OpenDevice(info)
	k.file = uverbs.Device{DeviceFile: file}
	return file, err
}

// The handles of what tapped makes, in its order.
const pdHandle, cqHandle, qpHandle = 1, 2, 3

func tapped(t *testing.T) *tap {
	host, err := closeAtEnd(t, emulator.NewFabric(), nil).AddHost(mlx4.New(), netip.MustParseAddr("192.0.2.1"))
	require.NoError(t, err)
	k := &tap{Host: host}
	device, err := verbs.Host(uverbs.NewHost(k)).Open(mlx4.New().Model().Name)
	e := &end{t: t, device: closeAtEnd(t, device, err), events: make(chan verbs.EventType, 1)}
	e.pd = e.newPD()
	cq, err := device.CreateCQ(1)
	e.cq = closeAtEnd(t, cq, err)
	e.createQP(verbs.RC, nil)
	return k
}

func TestHandlesAreChecked(t *testing.T) {
	k := tapped(t)
	require.ErrorIs(t, k.file.DeallocPD(pdHandle), syscall.EBUSY)
	require.ErrorIs(t, k.file.DestroyCQ(cqHandle), syscall.EBUSY)
	require.ErrorIs(t, k.file.DestroyCQ(pdHandle), syscall.EINVAL)
	require.ErrorIs(t, k.file.DestroyQP(99), syscall.EINVAL)

	request := uverbs.CreateQPRequest{PDHandle: pdHandle, SendCQHandle: cqHandle, RecvCQHandle: cqHandle, QPType: uverbs.QPTypeXRCSend}
	_, err := k.file.CreateQP(request, uverbs.Private{})
	require.ErrorIs(t, err, syscall.EOPNOTSUPP)

	require.NoError(t, k.file.Close())
	assert.Zero(t, k.Usage().Objects)
	assert.Zero(t, k.Usage().PinnedBytes)
	require.ErrorIs(t, k.file.DeallocPD(pdHandle), syscall.EBADF)
}

func TestOnlyAllocatedMemoryCanBeRegistered(t *testing.T) {
	k := tapped(t)
	memory, err := k.Alloc(1 << 16)
	require.NoError(t, err)
	register := func(start, length uint64, access verbs.Access) error {
		_, err := k.file.RegMR(uverbs.RegMRRequest{
			Start: start, HcaVA: start, Length: length, PDHandle: pdHandle, AccessFlags: uint32(access),
		}, uverbs.Private{})
		return err
	}
	start := uverbs.Address(memory)
	require.ErrorIs(t, register(start+1, 1<<16, 0), syscall.EFAULT)
	require.ErrorIs(t, register(start+1, 1<<64-1, 0), syscall.EFAULT)
	require.ErrorIs(t, register(start, 1, verbs.RemoteWrite), syscall.EINVAL)
	require.NoError(t, register(start+1, 1<<16-1, 0))
	require.NoError(t, k.Free(memory))
	require.ErrorIs(t, register(start, 1, 0), syscall.EFAULT)
	require.ErrorIs(t, k.Free(memory), syscall.EINVAL)
}

func TestStatesTakeExactlyTheirAttributes(t *testing.T) {
	k := tapped(t)
	modify := func(state uverbs.QPState, mask uint32, port uint8) error {
		return k.file.ModifyQP(uverbs.ModifyQPRequest{QPHandle: qpHandle, QPState: state, AttrMask: mask | uverbs.QPAttrState, PortNum: port})
	}
	const toInit = uverbs.QPAttrPort | uverbs.QPAttrPkeyIndex | uverbs.QPAttrAccessFlags
	const toRTS = uverbs.QPAttrSQPSN | uverbs.QPAttrTimeout | uverbs.QPAttrRetryCnt | uverbs.QPAttrRNRRetry | uverbs.QPAttrMaxRdAtomic
	require.ErrorIs(t, modify(uverbs.QPError, 0, 0), syscall.EINVAL)
	require.ErrorIs(t, modify(uverbs.QPInit, toInit&^uverbs.QPAttrPkeyIndex, 1), syscall.EINVAL)
	require.ErrorIs(t, modify(uverbs.QPInit, toInit|uverbs.QPAttrQKey, 1), syscall.EINVAL)
	require.ErrorIs(t, modify(uverbs.QPInit, toInit, 2), syscall.EINVAL)
	require.NoError(t, modify(uverbs.QPInit, toInit, 1))
	require.ErrorIs(t, modify(uverbs.QPRTS, toRTS, 0), syscall.EINVAL)
	require.NoError(t, modify(uverbs.QPError, 0, 0))
	require.ErrorIs(t, modify(uverbs.QPInit, toInit, 1), syscall.EINVAL)
	require.NoError(t, modify(uverbs.QPReset, 0, 0))
	require.NoError(t, modify(uverbs.QPInit, toInit, 1))
}
