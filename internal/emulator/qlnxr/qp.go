package qlnxr

import (
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

const elementSize = 16

// A workQueue is the firmware's view of a ring of descriptors.
type workQueue struct {
	memory []byte
	offset int // of the next descriptor
	// rung and fetched count descriptors, not elements.
	rung, fetched uint16
}

// take copies out the next elements, across the ring's end if need be.
func (w *workQueue) take(elements int) []byte {
	taken := make([]byte, elements*elementSize)
	copy(taken[copy(taken, w.memory[w.offset:]):], w.memory)
	w.offset = (w.offset + len(taken)) % len(w.memory)
	return taken
}

// peek returns the next element and leaves it there.
func (w *workQueue) peek() []byte { return w.memory[w.offset:][:elementSize] }

type qp struct {
	context *context
	// On RoCE the send queue has an icid of its own, one more than the other's.
	icid, sendICID uint16
	grant          emulator.Grant
	newWork        func()

	sendRecoveryKey, recvRecoveryKey uint64
	send, recv                       workQueue
	previousSize                     uint8
	unflagged                        uint16 // an iWARP receive doorbell that waits for its flag
	// push came through the window with the next send descriptor.
	push []byte
	// RoCE's firmware learns of a queue only when it is needed: of the receive
	// queue at RTR, and of the send queue at RTS. Until then doorbells are lost.
	receives, sends bool
}

func (c *context) CreateQP(spec emulator.QPSpec, private uverbs.Private) (emulator.QP, error) {
	xrcSender := spec.Service == emulator.Service(uverbs.QPTypeXRCSend)
	if spec.Service != emulator.RC && !xrcSender {
		return nil, syscall.EOPNOTSUPP
	}
	request, err := emulator.DriverRequest(private, 40, 40)
	if err != nil {
		return nil, err
	}
	q := &qp{context: c, icid: uint16(2 * spec.Number), newWork: spec.Doorbell}
	if q.sendICID = q.icid; !c.IWARP {
		q.sendICID++
	}
	if q.send.memory, err = pinRing(spec.Memory, request[8:]); err != nil {
		return nil, err
	}
	reply := make([]byte, 48)
	if spec.SRQ == nil && !xrcSender {
		if q.recv.memory, err = pinRing(spec.Memory, request[24:]); err != nil {
			return nil, err
		}
		q.recvRecoveryKey = c.newRecoveryPage()
		le.PutUint32(reply[16:], recvRegister)
		if c.IWARP {
			le.PutUint32(reply[16:], iwarpRecvRegister)
			le.PutUint32(reply[24:], iwarpFlagRegister)
		}
		le.PutUint16(reply[20:], q.icid)
		le.PutUint64(reply[40:], q.recvRecoveryKey)
	}
	q.sendRecoveryKey = c.newRecoveryPage()
	q.grant = emulator.Grant{
		Caps:      spec.Caps,
		SendDepth: min(len(q.send.memory)/elementSize/sendElements, maxDepth),
		Handle:    uint64(le.Uint32(request[0:]))<<32 | uint64(le.Uint32(request[4:])),
	}
	c.qps[q.icid] = q

	le.PutUint32(reply[0:], spec.Number)
	le.PutUint32(reply[4:], 1) // atomics work
	le.PutUint32(reply[8:], sendRegister)
	le.PutUint16(reply[12:], q.sendICID)
	le.PutUint64(reply[32:], q.sendRecoveryKey)
	copy(private.Response, reply)
	return q, nil
}

func (q *qp) Grant() emulator.Grant { return q.grant }

func (q *qp) Modify(request uverbs.ModifyQPRequest) {
	if request.AttrMask&uverbs.QPAttrState == 0 {
		return
	}
	switch request.QPState {
	case uverbs.QPInit:
		q.receives = q.recv.memory != nil && q.context.IWARP
	case uverbs.QPRTR:
		q.receives = q.recv.memory != nil
	case uverbs.QPRTS:
		q.sends = true
	case uverbs.QPReset:
		q.send, q.recv = workQueue{memory: q.send.memory}, workQueue{memory: q.recv.memory}
		q.previousSize, q.unflagged, q.push, q.receives, q.sends = 0, 0, nil, false, false
	}
}

// store takes a doorbell that has one of the queue pair's icids.
func (q *qp) store(offset int, icid uint16, stored []byte) {
	const posted = 2
	value, iwarp := le.Uint16(stored[2:]), q.context.IWARP
	switch {
	case offset == pushRegister && icid == q.sendICID && len(stored) >= 8:
		q.takePush(stored)
	case len(stored) != 4:
	case offset == sendRegister && icid == q.sendICID:
		q.ringSend(le.Uint16(q.context.delivered(stored, q.sendRecoveryKey)[2:]))
	case icid != q.icid:
	case offset == recvRegister && !iwarp:
		q.ringRecv(value)
	case offset == iwarpRecvRegister && iwarp:
		q.unflagged = value
	case offset == iwarpFlagRegister && iwarp && value == posted:
		q.ringRecv(q.unflagged)
	}
}

func (q *qp) ringSend(count uint16) {
	if q.sends {
		q.send.rung = count
		q.newWork()
	}
}

func (q *qp) ringRecv(count uint16) {
	if q.receives {
		q.recv.rung = count
		q.newWork()
	}
}

// takePush takes a DPM burst, whose header is also a doorbell. The rest is of
// use only if the queue has nothing ahead of it.
func (q *qp) takePush(burst []byte) {
	count := le.Uint16(burst[2:])
	if q.sends && count == q.send.fetched+1 {
		q.push = burst
	}
	q.ringSend(count)
}

func (q *qp) NextSend() (emulator.Send, bool) {
	if q.send.fetched == q.send.rung {
		return emulator.Send{}, false
	}
	size, previous := q.send.peek()[14], q.send.peek()[15]
	send, ok := parseSend(q.send.take(min(int(size), sendElements)))
	// The firmware walks back by the previous size when it has to send again.
	ok = ok && previous == q.previousSize
	if q.push != nil {
		ok = ok && pushAgrees(q.push, send, q.context.alwaysAck)
	}
	if !ok {
		send = emulator.Send{Fault: driver.LocalOperationError}
	}
	q.previousSize, q.push = size, nil
	q.send.fetched++
	send.Tag.Index = uint32(q.send.fetched)
	return send, true
}

func (q *qp) NextRecv() (emulator.Recv, bool) {
	if q.recv.fetched == q.recv.rung {
		return emulator.Recv{}, false
	}
	const keyBits = 26
	count := int(le.Uint32(q.recv.peek()[12:]) >> keyBits)
	q.recv.fetched++
	recv := emulator.Recv{Tag: emulator.Tag{Index: uint32(q.recv.fetched)}}
	if count < 1 || count > maxSegments {
		recv.Fault = driver.LocalOperationError
	} else {
		recv.Segments = parseScatter(q.recv.take(count), 1<<keyBits-1)
	}
	return recv, true
}

func (q *qp) Destroy() {
	delete(q.context.qps, q.icid)
	delete(q.context.recoveryPage, q.sendRecoveryKey)
	delete(q.context.recoveryPage, q.recvRecoveryKey)
}
