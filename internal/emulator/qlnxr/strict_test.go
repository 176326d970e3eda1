package qlnxr

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// These tests play a faulty driver, to show that the adapter would expose one.

// anyMemory pins fresh memory, whatever the address.
type anyMemory struct{ emulator.Pinner }

func (anyMemory) Pin(_ uint64, size int) ([]byte, error) { return make([]byte, size), nil }

func words(values ...uint64) (data []byte) {
	for _, value := range values {
		data = le.AppendUint64(data, value)
	}
	return data
}

const testICID = 6

func newContext(t *testing.T) *context {
	opened, err := New().Open(uverbs.Private{Request: words(7)})
	require.NoError(t, err)
	return opened.(*context)
}

func newQP(t *testing.T, states ...uverbs.QPState) *qp {
	spec := emulator.QPSpec{Number: testICID / 2, Service: emulator.RC, Memory: anyMemory{}, Doorbell: func() {}}
	made, err := newContext(t).CreateQP(spec, uverbs.Private{Request: words(0, 0, firmwarePage, 0, firmwarePage)})
	require.NoError(t, err)
	for _, state := range states {
		made.Modify(uverbs.ModifyQPRequest{AttrMask: uverbs.QPAttrState, QPState: state})
	}
	return made.(*qp)
}

var (
	sendDoorbell = []byte{testICID + 1, 0, 1, 0}
	recvDoorbell = []byte{testICID, 0, 1, 0}
	// inlineSend is a signalled send of the bytes 1, 2 and 3.
	inlineSend = words(3<<32, 0x0003_1100<<32, 0, 0, 0x010203<<40, 0)
	itsPacket  = slices.Concat(sendDoorbell, []byte{0x42, 0x04, 3, 0x50}, words(0x030201))
)

func TestMalformedSendsFail(t *testing.T) {
	fetch := func(offset int, value byte) emulator.Send {
		q := newQP(t, uverbs.QPRTS)
		copy(q.send.memory, inlineSend)
		q.send.memory[offset] = value
		q.context.store(sendRegister, sendDoorbell)
		send, ok := q.NextSend()
		require.True(t, ok)
		return send
	}
	require.Equal(t, emulator.Send{Tag: emulator.Tag{Index: 1}, Signaled: true, Inline: []byte{1, 2, 3}}, fetch(0, 0))
	for name, change := range map[string][2]byte{
		"longer than its elements": {4, 17},
		"empty inline":             {4, 0},
		"unknown type":             {12, 8},
		"inline read":              {12, 5},
		"short atomic":             {12, 7},
		"reserved flag":            {13, 0x31},
		"length is not the sum":    {13, 0x01},
		"no size":                  {14, 0},
		"huge size":                {14, 255},
		"wrong previous size":      {15, 2},
	} {
		assert.Equal(t, driver.LocalOperationError, fetch(int(change[0]), change[1]).Fault, name)
	}
}

func TestABurstMustAgreeWithTheRing(t *testing.T) {
	fault := func(burst []byte) driver.Status {
		q := newQP(t, uverbs.QPRTS)
		copy(q.send.memory, inlineSend)
		q.context.store(pushRegister, burst)
		send, ok := q.NextSend()
		require.True(t, ok)
		return send.Fault
	}
	require.Equal(t, driver.Success, fault(itsPacket))
	for name, change := range map[string][2]byte{
		"size": {4, 0x43}, "legacy": {4, 0x02}, "type": {4, 0x82}, "opcode": {5, 0x05}, "length": {6, 4},
		"no ack": {7, 0x40}, "unsignalled": {7, 0x10}, "solicited": {7, 0x70}, "payload": {9, 9},
	} {
		burst := bytes.Clone(itsPacket)
		burst[change[0]] = change[1]
		assert.Equal(t, driver.LocalOperationError, fault(burst), name)
	}
}

func TestMisplacedDoorbellsAreLost(t *testing.T) {
	q := newQP(t, uverbs.QPInit)
	q.context.store(recvRegister, recvDoorbell)
	q.context.store(sendRegister, sendDoorbell)
	assert.Zero(t, q.send.rung+q.recv.rung, "the firmware has not heard of the queues")

	q = newQP(t, uverbs.QPRTR, uverbs.QPRTS)
	q.context.store(sendRegister+8, sendDoorbell)
	q.context.store(sendRegister, recvDoorbell)
	q.context.store(recvRegister, sendDoorbell)
	q.context.store(sendRegister, slices.Concat(sendDoorbell, make([]byte, 4)))
	newContext(t).store(sendRegister, sendDoorbell)
	assert.Zero(t, q.send.rung+q.recv.rung)

	q.context.store(recvRegister, recvDoorbell)
	recv, ok := q.NextRecv()
	require.True(t, ok)
	assert.Equal(t, driver.LocalOperationError, recv.Fault, "a receive must count its segments")
}

func TestACQFillsAndNotifiesOnlyAsItsDoorbellsSay(t *testing.T) {
	c, events := newContext(t), 0
	spec := emulator.CQSpec{Number: 1, Entries: 1, Memory: anyMemory{}, Notify: func() { events++ }}
	_, err := c.CreateCQ(spec, uverbs.Private{Request: words(0, 2*uint64(os.Getpagesize()))})
	require.Error(t, err, "the ring is not of the size that the driver works out")
	queue, err := c.CreateCQ(spec, uverbs.Private{Request: words(0, uint64(os.Getpagesize()))})
	require.NoError(t, err)
	ring := func(flags, consumed uint64) { c.store(cqRegister, words(1|flags<<16|1<<24|consumed<<32)) }

	ring(armedAny, 0)
	ring(0, 0)
	queue.Write(emulator.Completion{})
	ring(armedSolicited, 0)
	queue.Write(emulator.Completion{Receive: true})
	assert.Zero(t, events)
	queue.Write(emulator.Completion{Receive: true, Solicited: true})
	queue.Write(emulator.Completion{Receive: true, Solicited: true})
	assert.Equal(t, 1, events)

	for range queue.Entries() - 1 - 4 {
		require.True(t, queue.Write(emulator.Completion{}))
	}
	ring(0, 1<<20) // more than was written
	assert.False(t, queue.Write(emulator.Completion{}))
	ring(0, 1)
	assert.True(t, queue.Write(emulator.Completion{}))
}
