package mlx4

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A kernel answers commands over plain memory, and leaves the adapter's part to
// the test. Its numbers are easy to spot in a hex dump.
type kernel struct {
	uverbs.Kernel
	uverbs.DeviceFile
	t testing.TB

	abi        int
	cqeStride  uint32
	bfRegSize  uint16
	linkLayer  uint8
	capFlags   uint32
	nextQP     uint32
	silent     bool // as a real device, which has no hook
	refuse     map[uverbs.Command]error
	refusePage map[int]error
	// before sees each command first. after may spoil its response.
	before func(uverbs.Command, uverbs.Private)
	after  func(cmd uverbs.Command, response []byte)

	device   *device
	blocks   map[uint64][]byte
	requests map[uverbs.Command][2][]byte // the last: generic, then private
	stores   []store
}

type store struct {
	page, offset int
	bytes        []byte
}

const (
	firstQP   = 0x0a0b0c
	cqNumber  = 0x0000c1
	pdNumber  = 0x0000d1
	srqNumber = 0x0000e1
)

func newKernel(t testing.TB) *kernel {
	k := &kernel{
		t: t, abi: 4, cqeStride: 64, bfRegSize: 512, linkLayer: uverbs.LinkInfiniBand, nextQP: firstQP,
		refuse: map[uverbs.Command]error{}, refusePage: map[int]error{},
		blocks: map[uint64][]byte{}, requests: map[uverbs.Command][2][]byte{},
	}
	t.Cleanup(func() { assert.Empty(t, k.blocks, "memory or mappings were left behind") })
	return k
}

func (k *kernel) tryOpen() (driver.Device, error) {
	d, _, err := backend.Open(driver.OpenRequest{Info: uverbs.DeviceInfo{ABI: k.abi}, Kernel: k, File: uverbs.Device{DeviceFile: k}})
	return d, err
}

func (k *kernel) open() *kernel {
	d, err := k.tryOpen()
	require.NoError(k.t, err)
	k.device = d.(*device)
	k.t.Cleanup(func() { assert.NoError(k.t, d.Close()) })
	return k
}

func (k *kernel) Alloc(size int) ([]byte, error) {
	block := make([]byte, size+pageSize)
	block = block[-uverbs.Address(block)%uint64(pageSize):][:size]
	k.blocks[uverbs.Address(block)] = block
	return block, nil
}

func (k *kernel) Free(block []byte) error {
	assert.Len(k.t, block, len(k.blocks[uverbs.Address(block)]), "freed what was not allocated")
	delete(k.blocks, uverbs.Address(block))
	return nil
}

func (k *kernel) Unmap(block []byte) error { return k.Free(block) }

func (k *kernel) MapRegisters(offset uint64, size int) (registers uverbs.Registers, err error) {
	page := int(offset) / pageSize
	if err := k.refusePage[page]; err != nil {
		return registers, err
	}
	if !k.silent {
		registers.OnStore = func(offset int, stored []byte) { k.stores = append(k.stores, store{page, offset, stored}) }
	}
	registers.Memory, err = k.Alloc(size)
	return registers, err
}

func (k *kernel) Command(cmd uverbs.Command, request, response []byte, private uverbs.Private) error {
	k.requests[cmd] = [2][]byte{bytes.Clone(request), bytes.Clone(private.Request)}
	if err := k.refuse[cmd]; err != nil {
		return err
	}
	if k.before != nil {
		k.before(cmd, private)
	}
	host := binary.NativeEndian
	switch cmd {
	case uverbs.CmdGetContext:
		if k.abi == 3 {
			require.Len(k.t, private.Response, 8)
			host.PutUint16(private.Response[4:], k.bfRegSize)
			break
		}
		host.PutUint32(private.Response, 1)
		host.PutUint16(private.Response[8:], k.bfRegSize)
		host.PutUint32(private.Response[12:], k.cqeStride)
	case uverbs.CmdQueryDevice:
		*uverbs.View[uverbs.QueryDeviceResponse](response) = uverbs.QueryDeviceResponse{PhysPortCnt: 2, DeviceCapFlags: k.capFlags}
	case uverbs.CmdQueryPort:
		uverbs.View[uverbs.QueryPortResponse](response).LinkLayer = k.linkLayer
	case uverbs.CmdAllocPD:
		host.PutUint32(private.Response, pdNumber)
	case uverbs.CmdCreateCQ, uverbs.CmdExCreateCQ:
		host.PutUint32(private.Response, cqNumber)
		fill(k.blocks[host.Uint64(private.Request)], 0xcc)
	case uverbs.CmdCreateSRQ, uverbs.CmdCreateXSRQ:
		host.PutUint32(private.Response, srqNumber)
	case uverbs.CmdCreateQP:
		caps := uverbs.View[uverbs.CreateQPRequest](request).QPCaps
		if caps.MaxRecvWR > 0 {
			caps.MaxRecvWR, caps.MaxRecvSGE = mlx.PowerOfTwo(caps.MaxRecvWR), mlx.PowerOfTwo(caps.MaxRecvSGE)
		}
		*uverbs.View[uverbs.CreateQPResponse](response) = uverbs.CreateQPResponse{QPN: k.nextQP, QPCaps: caps}
		k.nextQP++
	}
	if k.after != nil {
		k.after(cmd, response)
	}
	return nil
}

// takeStores returns the stores to registers since the last call.
func (k *kernel) takeStores() (stores []store) {
	stores, k.stores = k.stores, nil
	return stores
}

func fill(memory []byte, with byte) {
	for i := range memory {
		memory[i] = with
	}
}

func unhex(t testing.TB, text string) []byte {
	decoded, err := hex.DecodeString(strings.Join(strings.Fields(text), ""))
	require.NoError(t, err)
	return decoded
}

// A testCQ is a CQ and the adapter's index into it.
type testCQ struct {
	*cq
	t        testing.TB
	produced uint32
}

func (k *kernel) newCQ(entries uint32) *testCQ {
	return k.createCQ(driver.CQRequest{CreateCQRequest: uverbs.CreateCQRequest{CQE: entries}})
}

func (k *kernel) createCQ(request driver.CQRequest) *testCQ {
	c, err := k.device.CreateCQ(request)
	require.NoError(k.t, err)
	k.t.Cleanup(func() { assert.NoError(k.t, c.Destroy()) })
	return &testCQ{cq: c.(*cq), t: k.t}
}

// A rawCQE is the 32 bytes of an entry, without its owner bit.
type rawCQE [32]byte

func entryFor(qp driver.QPNumber, index uint32, last byte) (entry rawCQE) {
	binary.BigEndian.PutUint32(entry[:], uint32(qp))
	binary.BigEndian.PutUint16(entry[24:], uint16(index))
	entry[31] = last
	return entry
}

func sent(q *qp, index uint32) rawCQE     { return entryFor(q.number, index, 0x4a) }
func received(q *qp, index uint32) rawCQE { return entryFor(q.number, index, 0x01) }

func (e rawCQE) with(offset int, field ...byte) rawCQE {
	copy(e[offset:], field)
	return e
}

func (c *testCQ) write(entries ...rawCQE) {
	for _, entry := range entries {
		offset := c.produced & (c.ring.Slots - 1) * c.ring.Stride
		if c.ring.Stride == 64 {
			offset += 32
		}
		if c.produced&c.ring.Slots != 0 {
			entry[31] |= 0x80
		}
		copy(c.ring.Memory[offset:], entry[:])
		c.produced++
	}
}

func (c *testCQ) drain() []driver.Completion {
	completions := make([]driver.Completion, c.Entries()+1)
	count, err := c.Poll(completions)
	require.NoError(c.t, err)
	return completions[:count]
}

func (c *testCQ) drainIDs() (ids []driver.RequestID) {
	for _, completion := range c.drain() {
		ids = append(ids, completion.ID)
	}
	return ids
}

// usualCaps give 32 send slots of 256 bytes, 23 of them usable.
var usualCaps = uverbs.QPCaps{MaxSendWR: 16, MaxRecvWR: 16, MaxSendSGE: 2, MaxRecvSGE: 2, MaxInlineData: 128}

func qpRequest(kind uverbs.QPType, c *testCQ) driver.QPRequest {
	return driver.QPRequest{CreateQPRequest: uverbs.CreateQPRequest{QPType: kind, QPCaps: usualCaps}, SendCQ: c.cq, RecvCQ: c.cq}
}

// createQP returns a queue pair in the Init state, for the caller to destroy.
func (k *kernel) createQP(request driver.QPRequest) *qp {
	q, err := k.device.CreateQP(request)
	require.NoError(k.t, err)
	require.NoError(k.t, q.Modify(moveTo(uverbs.QPInit)))
	return q.(*qp)
}

func (k *kernel) newQP(request driver.QPRequest) *qp {
	q := k.createQP(request)
	k.t.Cleanup(func() { assert.NoError(k.t, q.Destroy()) })
	return q
}

// newRC returns a queue pair and its CQ, on a device as newKernel describes it.
func newRC(t testing.TB) (*kernel, *qp, *testCQ) {
	k := newKernel(t).open()
	c := k.newCQ(63)
	return k, k.newQP(qpRequest(uverbs.QPTypeRC, c)), c
}

func moveTo(state uverbs.QPState) uverbs.ModifyQPRequest {
	request := uverbs.ModifyQPRequest{AttrMask: uverbs.QPAttrState, QPState: state}
	if state == uverbs.QPInit {
		request.AttrMask, request.PortNum = request.AttrMask|uverbs.QPAttrPort, 1
	}
	return request
}

func mustSend(t testing.TB, q *qp, requests ...driver.SendRequest) {
	posted, err := q.PostSend(requests)
	require.NoError(t, err)
	require.Len(t, requests, posted)
}

type receiver interface {
	PostRecv([]driver.RecvRequest) (int, error)
}

func mustReceive(t testing.TB, queue receiver, ids ...driver.RequestID) {
	for _, id := range ids {
		_, err := queue.PostRecv([]driver.RecvRequest{{ID: id, Segments: oneSegment}})
		require.NoError(t, err)
	}
}

var (
	oneSegment  = []driver.Segment{{Address: 0x1112131415161718, Length: 0x100, Key: 0x21222324}}
	someRemote  = driver.Remote{Address: 0x3132333435363738, Key: 0x41424344}
	hugeSegment = []driver.Segment{{Length: 1 << 31}}
)

const (
	oneSegmentHex = " 00000100 21222324 1112131415161718 "
	someRemoteHex = " 3132333435363738 41424344 00000000 "
)
