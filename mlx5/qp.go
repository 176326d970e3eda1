package mlx5

import (
	"errors"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

type qp struct {
	device *device
	memory mlx.Memory
	handle uverbs.Handle
	number driver.QPNumber
	// userIndex is noUserIndex if CQEs are of version 0.
	userIndex uint32
	caps      uverbs.QPCaps

	send   sendQueue
	sendCQ *cq

	recv   mlx.WorkQueue // has no slots if there is an SRQ, or none was asked for
	srq    *srq
	recvCQ *cq
}

func (d *device) CreateQP(request driver.QPRequest) (driver.QP, error) {
	layout, err := d.limits.layOut(request.QPType, request.QPCaps)
	if err != nil {
		return nil, err
	}
	q := &qp{device: d, caps: layout.caps, sendCQ: request.SendCQ.(*cq), recvCQ: request.RecvCQ.(*cq)}
	q.srq, _ = request.SRQ.(*srq)
	if q.memory, err = d.memory.Alloc(layout.recv.Size() + layout.send.Size()); err != nil {
		return nil, err
	}
	q.userIndex = d.userIndices.take()
	q.recv = mlx.NewWorkQueue(layout.recv.In(q.memory.Rings), q.caps.MaxRecvWR)
	q.send = newSendQueue(layout.send.In(q.memory.Rings[layout.recv.Size():]), q.caps.MaxSendWR, q.memory.Record, request.SQSigAll != 0)
	q.send.datagrams = request.QPType == uverbs.QPTypeUD

	if err := q.create(request.CreateQPRequest); err != nil {
		return nil, errors.Join(err, q.free())
	}
	q.recvCQ.qps.Add(q.number, q)
	q.sendCQ.qps.Add(q.number, q)
	return q, nil
}

// create tells the kernel the shapes of the rings. Of the generic capacities, it
// only looks at whether there are receives.
func (q *qp) create(request uverbs.CreateQPRequest) error {
	private := createQPRequest{
		Rings: uverbs.Address(q.memory.Rings), Record: q.memory.RecordAddress(), UserIndex: q.userIndex,
		SendBlocks: q.send.ring.Slots, RecvSlots: q.recv.Slots, LogRecvStride: uint32(mlx.Log2(q.recv.Stride)),
	}
	var response createQPResponse
	created, err := q.device.file.CreateQP(request, uverbs.Private{Request: uverbs.Bytes(&private), Response: uverbs.Bytes(&response)})
	if err != nil {
		return err
	}
	q.handle, q.number = created.QPHandle, driver.QPNumber(created.QPN)
	q.send.number = uint64(q.number) << qpShift
	if q.send.register, err = q.device.uars.register(response.Register); err != nil {
		return errors.Join(err, q.device.file.DestroyQP(q.handle))
	}
	return nil
}

func (q *qp) Handle() uverbs.Handle   { return q.handle }
func (q *qp) Number() driver.QPNumber { return q.number }
func (q *qp) Caps() uverbs.QPCaps     { return q.caps }

func (q *qp) PostRecv(requests []driver.RecvRequest) (int, error) {
	return q.recv.PostRecv(requests, q.memory.Record)
}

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
	q.send.head, q.send.tail, q.send.nextBlock, q.recv.Head, q.recv.Tail = 0, 0, 0, 0, 0
	q.memory.Record[mlx.ReceivesPosted].Publish(0)
	q.memory.Record[blocksPosted].Publish(0)
}

func (q *qp) Destroy() error {
	err := q.device.file.DestroyQP(q.handle)
	q.recvCQ.qps.Remove(q.number, q)
	q.sendCQ.qps.Remove(q.number, q)
	return errors.Join(err, q.free())
}

func (q *qp) free() error {
	q.device.userIndices.release(q.userIndex)
	return q.device.memory.Free(q.memory)
}
