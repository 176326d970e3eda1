package qlnxr

import (
	"os"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

const cqeSize = 32

// The flags of a CQ's doorbell.
const (
	armedSolicited = 0x08
	armedAny       = 0x10
)

type cq struct {
	context     *context
	icid        uint16
	recoveryKey uint64
	notify      func()

	memory []byte
	// written and consumed count entries. The second comes from doorbells.
	written  uint64
	consumed uint32
	armed    uint8
}

func (c *context) CreateCQ(spec emulator.CQSpec, private uverbs.Private) (emulator.CQ, error) {
	request, err := emulator.DriverRequest(private, 16, 16)
	if err != nil {
		return nil, err
	}
	// The driver works out the ring's size for itself, and reports every other failure
	// alike, the memlock limit included.
	page := os.Getpagesize()
	size := ((int(spec.Entries)+1)*cqeSize + page - 1) / page * page
	memory, err := pinRing(spec.Memory, request)
	if err != nil || len(memory) != size {
		return nil, syscall.EINVAL
	}
	q := &cq{context: c, icid: uint16(spec.Number), recoveryKey: c.newRecoveryPage(), notify: spec.Notify, memory: memory}
	c.cqs[q.icid] = q

	reply := le.AppendUint32(nil, cqRegister)
	reply = le.AppendUint32(reply, uint32(q.icid))
	copy(private.Response, le.AppendUint64(reply, q.recoveryKey))
	return q, nil
}

// Entries is what the driver reports, which includes the slot that stays empty.
func (q *cq) Entries() uint32 { return uint32(len(q.memory) / cqeSize) }

// ring takes a doorbell. Each one replaces the arm flags, so a driver that does
// not repeat them loses its event.
func (q *cq) ring(value uint64) {
	const set = 1
	consumed := uint32(value >> 32)
	if uint8(value>>24) != set || consumed-q.consumed > uint32(q.written)-q.consumed {
		return
	}
	q.consumed, q.armed = consumed, uint8(value>>16)
}

func (q *cq) Write(c emulator.Completion) bool {
	if c.MoreFlushes && !c.Shared {
		return true // the last flush stands for them all
	}
	slots := uint64(q.Entries())
	if uint32(q.written)-q.consumed == q.Entries()-1 {
		return false
	}
	entry := encode(c)
	if q.written/slots%2 == 0 {
		entry[30] |= 1
	}
	slot := q.memory[q.written%slots*cqeSize:]
	q.written++
	copy(slot, entry[:28])
	mmio.Publish32(uverbs.View[uint32](slot[28:]), le.Uint32(entry[28:]))

	urgent := c.Status != driver.Success || c.Receive && c.Solicited
	if q.armed&armedAny != 0 || q.armed&armedSolicited != 0 && urgent {
		q.armed = 0
		q.notify()
	}
	return true
}

func (q *cq) Destroy() {
	delete(q.context.cqs, q.icid)
	delete(q.context.recoveryPage, q.recoveryKey)
}
