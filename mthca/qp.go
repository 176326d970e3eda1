package mthca

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// The records of a queue pair.
const sendRecord, recvRecord = 0, 1

type qp struct {
	device *device
	memory queueMemory
	handle uverbs.Handle
	number driver.QPNumber
	kind   uverbs.QPType
	caps   uverbs.QPCaps

	send   workQueue
	sendCQ *cq

	recv   workQueue // has no slots if there is an SRQ
	srq    *srq
	recvCQ *cq
}

// CreateQP leaves SignalAll to the kernel, which puts it in the adapter's context.
func (d *device) CreateQP(request driver.QPRequest) (driver.QP, error) {
	q := &qp{device: d, kind: request.QPType, sendCQ: request.SendCQ.(*cq), recvCQ: request.RecvCQ.(*cq)}
	q.srq, _ = request.SRQ.(*srq)
	if q.kind != uverbs.QPTypeRC && q.kind != uverbs.QPTypeUC && q.kind != uverbs.QPTypeUD {
		return nil, notOffered("queue pairs other than RC, UC and UD")
	}
	request.MaxSendWR = max(request.MaxSendWR, 1) // a region cannot be empty
	send, recv, err := d.layOut(q.kind, request.QPCaps)
	if err != nil {
		return nil, err
	}
	if q.memory, err = d.newQueueMemory(request.PD.Handle, int(send.end()), forWork, recordSends, recordReceives); err != nil {
		return nil, err
	}
	q.send, q.recv = newWorkQueue(send, q.memory.memory), newWorkQueue(recv, q.memory.memory)
	if err := q.create(request.CreateQPRequest); err != nil {
		return nil, errors.Join(err, d.freeQueue(q.memory))
	}
	q.memory.label(uint32(q.number))
	q.linkSlots()
	q.recvCQ.qps.Add(q.number, q)
	q.sendCQ.qps.Add(q.number, q)
	return q, nil
}

func (q *qp) create(request uverbs.CreateQPRequest) error {
	sends, receives := q.memory.records[sendRecord], q.memory.records[recvRecord]
	created, err := q.device.file.CreateQP(request, uverbs.Private{Request: uverbs.Bytes(&createQPRequest{
		Key: q.memory.key, SendPage: sends.page, SendIndex: sends.index, RecvPage: receives.page, RecvIndex: receives.index,
	})})
	if err != nil {
		return err
	}
	q.handle, q.number, q.caps = created.QPHandle, driver.QPNumber(created.QPN), created.QPCaps

	// Only the kernel knows how much of a slot the firmware can read.
	room := q.send.room(headersOf(q.kind))
	if q.caps.MaxSendWR != q.send.slots || q.caps.MaxSendSGE > room/unit || q.caps.MaxInlineData > room-mlx.InlineHeaderSize ||
		q.caps.MaxRecvWR != q.recv.slots || q.caps.MaxRecvSGE > q.recv.room(nextSize)/unit {
		return errors.Join(fmt.Errorf("mthca: the kernel grants %+v, which does not fit %d slots of %d bytes for sends and %d of %d for receives",
			q.caps, q.send.slots, q.send.stride(), q.recv.slots, q.recv.stride()), q.device.file.DestroyQP(q.handle))
	}
	return nil
}

// linkSlots writes what no post changes. The adapter reads nothing in the reset
// state, and the command that ends it is the barrier.
func (q *qp) linkSlots() {
	send, recv := &q.send, &q.recv
	if !q.device.memFree {
		for slot := range recv.slots {
			recv.next(slot).Link = mlx.Big32(recv.offset(recv.after(slot)) | linkValid)
		}
		return
	}
	recv.endLists()
	for slot := range recv.slots {
		*recv.next(slot) = nextSegment{Link: mlx.Big32(recv.offset(recv.after(slot))), Size: mlx.Big32(nextSize/unit + q.caps.MaxRecvSGE)}
	}
	for slot := range send.slots {
		send.next(slot).Link = mlx.Big32(send.offset(send.after(slot)))
	}
}

func (q *qp) Handle() uverbs.Handle   { return q.handle }
func (q *qp) Number() driver.QPNumber { return q.number }
func (q *qp) Caps() uverbs.QPCaps     { return q.caps }

func (q *qp) Modify(request uverbs.ModifyQPRequest) error {
	request.QPHandle = q.handle
	if err := q.device.file.ModifyQP(request); err != nil {
		return err
	}
	if request.AttrMask&uverbs.QPAttrState != 0 && request.QPState == uverbs.QPReset {
		q.startOver()
	}
	return nil
}

// startOver follows a reset, after which the adapter counts from zero.
func (q *qp) startOver() {
	q.recvCQ.qps.Reset(q)
	q.sendCQ.qps.Reset(q)
	q.send.startOver()
	q.recv.startOver()
	if q.device.memFree {
		q.memory.records[sendRecord].count.Publish(0)
		q.memory.records[recvRecord].count.Publish(0)
	}
}

func (q *qp) Destroy() error {
	err := q.device.file.DestroyQP(q.handle)
	q.recvCQ.qps.Remove(q.number, q)
	q.sendCQ.qps.Remove(q.number, q)
	return errors.Join(err, q.device.freeQueue(q.memory))
}
