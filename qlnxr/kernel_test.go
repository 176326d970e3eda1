package qlnxr

import (
	"encoding/hex"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A scriptedKernel gives fixed replies, which a test may spoil, and notes what it
// is sent. Unlike an emulated adapter, it lets a test write any CQE.
type scriptedKernel struct {
	uverbs.Kernel
	uverbs.DeviceFile

	info     uverbs.DeviceInfo
	replies  map[uverbs.Command][]byte
	failures map[uverbs.Command]error
	mapError error
	extraCQE uint32
	quiet    bool // leaves stores unreported, as a real kernel does

	requests map[uverbs.Command][]byte
	stores   []string
	pages    map[uint64][]byte
	held     int // rings, mappings and objects
}

const (
	testQPNumber = 0x51
	sendRecovery = 0x3000
	recvRecovery = 0x4000
	cqRecovery   = 0x2000
	testLimits   = "0010000000000000 00100000 ff7f0000 ff7f0000 ff7f0000 12000000 04000000 04000000 80ff7f00"
)

var ownGID, otherGID = [16]byte{15: 1}, [16]byte{15: 2}

func unhex(text string) []byte {
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return data
}

func linuxKernel() *scriptedKernel {
	return &scriptedKernel{
		info: uverbs.DeviceInfo{ABI: abiLinux},
		replies: map[uverbs.Command][]byte{
			uverbs.CmdGetContext: unhex(testLimits + "1b 01 0100 0020 40 00 0001 000000000000"),
			uverbs.CmdAllocPD:    unhex("09000000 00000000"),
			uverbs.CmdCreateCQ:   unhex("60020000 0700 0000 0020000000000000"),
			uverbs.CmdCreateQP:   unhex("51000000 01000000 10020000 2100 0000 c8020000 2000 0000 00000000 00000000 0030000000000000 0040000000000000"),
			uverbs.CmdCreateSRQ:  unhex("0500 000000000000"),
			uverbs.CmdCreateXSRQ: unhex("0600 000000000000"),
		},
		failures: map[uverbs.Command]error{}, requests: map[uverbs.Command][]byte{}, pages: map[uint64][]byte{},
	}
}

func iwarpKernel() *scriptedKernel {
	k := linuxKernel()
	k.info.IWARP = true
	k.replies[uverbs.CmdGetContext][40] = offerIWARPLegacy | offerSizes
	copy(k.replies[uverbs.CmdCreateQP][8:], unhex("10020000 2000 0000 d8020000 2000 0000 58030000"))
	return k
}

func (k *scriptedKernel) Alloc(size int) ([]byte, error) { k.held++; return make([]byte, size), nil }
func (k *scriptedKernel) Free([]byte) error              { k.held--; return nil }
func (k *scriptedKernel) Unmap([]byte) error             { k.held--; return nil }

func (k *scriptedKernel) Map(offset uint64, size int) ([]byte, error) {
	if k.mapError != nil {
		return nil, k.mapError
	}
	k.held++
	k.pages[offset] = make([]byte, size)
	return k.pages[offset], nil
}

func (k *scriptedKernel) MapRegisters(_ uint64, size int) (uverbs.Registers, error) {
	k.held++
	registers := uverbs.Registers{Memory: make([]byte, size)}
	if !k.quiet {
		registers.OnStore = func(offset int, stored []byte) {
			k.stores = append(k.stores, store(offset, hex.EncodeToString(stored)))
		}
	}
	return registers, nil
}

func store(offset int, text string) string { return fmt.Sprintf("%#x: % x", offset, unhex(text)) }

func (k *scriptedKernel) takeStores() (stores []string) {
	stores, k.stores = k.stores, nil
	return stores
}

func (k *scriptedKernel) QueryGID(uint8, int) (uverbs.GIDEntry, error) {
	return uverbs.GIDEntry{GID: ownGID}, nil
}

func (k *scriptedKernel) Command(cmd uverbs.Command, request, response []byte, private uverbs.Private) error {
	if err := k.failures[cmd]; err != nil {
		return err
	}
	k.requests[cmd] = private.Request
	copy(private.Response, k.replies[cmd])
	switch cmd {
	case uverbs.CmdCreateCQ:
		perPage := uint32(os.Getpagesize() / cqeSize)
		pages := uverbs.View[uverbs.CreateCQRequest](request).CQE/perPage + 1
		uverbs.View[uverbs.CreateCQResponse](response).CQE = pages*perPage + k.extraCQE
		k.held++
	case uverbs.CmdCreateQP:
		uverbs.View[uverbs.CreateQPResponse](response).QPN = testQPNumber
		k.held++
	case uverbs.CmdCreateSRQ, uverbs.CmdCreateXSRQ:
		k.held++
	case uverbs.CmdDestroyCQ, uverbs.CmdDestroyQP, uverbs.CmdDestroySRQ:
		k.held--
	}
	return nil
}

func (k *scriptedKernel) open(options ...driver.Option) (driver.Device, error) {
	device, _, err := backend.Open(driver.OpenRequest{Info: k.info, Kernel: k, File: uverbs.Device{DeviceFile: k}, Options: options})
	return device, err
}

// A rig is a device with a CQ and a queue pair that is ready to send.
type rig struct {
	*scriptedKernel
	t       testing.TB
	device  driver.Device
	cq      *cq
	qp      *qp
	written cursor // where the adapter would write next
}

const testDepth = 8

func newRig(t testing.TB, k *scriptedKernel, options ...driver.Option) *rig {
	device, err := k.open(options...)
	require.NoError(t, err)
	r := &rig{scriptedKernel: k, t: t, device: device}
	r.cq = r.newCQ()
	r.written = r.cq.next
	r.qp = r.newQP(func(*driver.QPRequest) {})
	return r
}

func (r *rig) newCQ() *cq {
	made, err := r.device.CreateCQ(driver.CQRequest{CreateCQRequest: uverbs.CreateCQRequest{CQE: 15}})
	require.NoError(r.t, err)
	return made.(*cq)
}

func (r *rig) qpRequest() driver.QPRequest {
	request := driver.QPRequest{SendCQ: r.cq, RecvCQ: r.cq}
	request.QPType = uverbs.QPTypeRC
	request.QPCaps = uverbs.QPCaps{MaxSendWR: testDepth, MaxRecvWR: testDepth, MaxSendSGE: 4, MaxRecvSGE: 4, MaxInlineData: maxInline}
	return request
}

func (r *rig) newQP(change func(*driver.QPRequest)) *qp {
	request := r.qpRequest()
	change(&request)
	made, err := r.device.CreateQP(request)
	require.NoError(r.t, err)
	r.aim(made, otherGID)
	return made.(*qp)
}

func (r *rig) newSRQ(xrc *driver.XRCTarget) *srq {
	made, err := r.device.CreateSRQ(driver.SRQRequest{CreateSRQRequest: uverbs.CreateSRQRequest{MaxWR: 2, MaxSGE: 4}, XRC: xrc})
	require.NoError(r.t, err)
	return made.(*srq)
}

func (r *rig) aim(q driver.QP, peer [16]byte) {
	require.NoError(r.t, q.Modify(uverbs.ModifyQPRequest{AttrMask: uverbs.QPAttrDest, Dest: uverbs.QPDest{DGID: peer}}))
}

func (r *rig) move(state uverbs.QPState) {
	require.NoError(r.t, r.qp.Modify(uverbs.ModifyQPRequest{AttrMask: uverbs.QPAttrState, QPState: state}))
}

func (r *rig) send(requests ...driver.SendRequest) {
	count, err := r.qp.PostSend(requests)
	require.NoError(r.t, err)
	require.Equal(r.t, len(requests), count)
}

func (r *rig) receive(queue interface {
	PostRecv([]driver.RecvRequest) (int, error)
}, ids ...driver.RequestID,
) {
	for _, id := range ids {
		_, err := queue.PostRecv([]driver.RecvRequest{{ID: id}})
		require.NoError(r.t, err)
	}
}

// An entry is a CQE that a test writes. Its handle is the rig's queue pair's,
// unless it has one.
type entry struct {
	kind          cqeType
	handle        qpHandle
	first         uint64 // a send count, or an SRQ's request
	word, length  uint32
	count         uint16
	flags, status uint8
}

func (r *rig) write(e entry) {
	if e.handle == 0 {
		e.handle = r.qp.handle
	}
	slot := r.written.memory[r.written.offset:][:cqeSize]
	le.PutUint64(slot[0:], e.first)
	le.PutUint64(slot[8:], uint64(e.handle))
	le.PutUint32(slot[16:], e.word)
	le.PutUint32(slot[20:], e.length)
	le.PutUint32(slot[28:], uint32(e.count)|uint32(r.written.toggle|uint8(e.kind)<<1|e.flags)<<16|uint32(e.status)<<24)
	r.written.advance()
}

func (r *rig) poll(room int) []driver.Completion {
	completions := make([]driver.Completion, room)
	count, err := r.cq.Poll(completions)
	require.NoError(r.t, err)
	return completions[:count]
}

// ends sums up completions as their IDs and statuses.
func ends(completions []driver.Completion) map[driver.RequestID]driver.Status {
	summary := map[driver.RequestID]driver.Status{}
	for _, c := range completions {
		summary[c.ID] = c.Status
	}
	return summary
}

func assertStarts(t *testing.T, want string, ring []byte) {
	t.Helper()
	assert.Equal(t, hex.Dump(unhex(want)), hex.Dump(ring[:len(unhex(want))]))
}
