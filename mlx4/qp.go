package mlx4

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// Bits of a device's capability flags.
const (
	capDatagramChecksum = 1 << 18
	capRawChecksum      = 1 << 26
)

type qp struct {
	device *device
	memory mlx.Memory
	handle uverbs.Handle
	number driver.QPNumber
	kind   uverbs.QPType
	caps   uverbs.QPCaps

	send   sendQueue
	sendCQ *cq

	recv   mlx.WorkQueue // has no slots if there is an SRQ, or on an XRC sender
	srq    *srq
	recvCQ *cq

	// Modify sets these. The link is settled before anything is posted.
	inReset bool
	link
}

// A link is how a queue pair's port bears on its descriptors.
type link struct {
	ethernet  bool
	checksums bool // whether the adapter checks those of the packets received
}

func (d *device) CreateQP(request driver.QPRequest) (driver.QP, error) {
	q := &qp{device: d, kind: request.QPType, sendCQ: request.SendCQ.(*cq), recvCQ: request.RecvCQ.(*cq), inReset: true}
	q.srq, _ = request.SRQ.(*srq)

	receives := q.srq == nil && q.kind != uverbs.QPTypeXRCSend
	layout, err := newLayout(q.kind, request.QPCaps, receives)
	if err != nil {
		return nil, err
	}
	alloc := d.memory.AllocRings
	if receives {
		alloc = d.memory.Alloc
	}
	if q.memory, err = alloc(layout.size()); err != nil {
		return nil, err
	}
	send, recv := layout.split(q.memory.Rings)
	q.caps = layout.caps
	q.send, q.recv = newSendQueue(send, q.caps.MaxSendWR), mlx.NewWorkQueue(recv, q.caps.MaxRecvWR)
	if request.SQSigAll != 0 {
		q.send.flags |= flagCompletion
	}
	if q.kind == uverbs.QPTypeRawPacket {
		q.send.flags |= flagNoICRC
	}

	if err := q.create(request.CreateQPRequest); err != nil {
		return nil, errors.Join(err, d.memory.Free(q.memory))
	}
	q.recvCQ.qps.Add(q.number, q)
	q.sendCQ.qps.Add(q.number, q)
	return q, nil
}

func (q *qp) create(request uverbs.CreateQPRequest) error {
	private := createQPRequest{
		Rings:         uverbs.Address(q.memory.Rings),
		LogSendSlots:  mlx.Log2(q.send.Slots),
		LogSendStride: mlx.Log2(q.send.Stride),
	}
	if q.recv.Slots == 0 {
		request.MaxRecvWR, request.MaxRecvSGE = 0, 0
	} else {
		// The kernel rounds these up as we did, but refuses zero. They must not be
		// rounded first, since its limit is not a power of two.
		request.MaxRecvWR, request.MaxRecvSGE = max(request.MaxRecvWR, 1), max(request.MaxRecvSGE, 1)
		private.Record = q.memory.RecordAddress()
	}
	created, err := q.device.file.CreateQP(request, uverbs.Private{Request: uverbs.Bytes(&private)})
	if err != nil {
		return err
	}
	q.handle, q.number = created.QPHandle, driver.QPNumber(created.QPN)
	q.send.name(q.number)
	if created.MaxRecvWR != q.caps.MaxRecvWR || created.MaxRecvSGE != q.caps.MaxRecvSGE {
		return errors.Join(fmt.Errorf("mlx4: the kernel made a ring for %d receives of %d segments, not %d of %d",
			created.MaxRecvWR, created.MaxRecvSGE, q.caps.MaxRecvWR, q.caps.MaxRecvSGE), q.device.file.DestroyQP(q.handle))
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
	moves := request.AttrMask&uverbs.QPAttrState != 0
	if moves && q.inReset && request.QPState == uverbs.QPInit {
		q.send.init()
	}
	request.QPHandle = q.handle
	if err := q.device.file.ModifyQP(request); err != nil {
		return err
	}
	if request.AttrMask&uverbs.QPAttrPort != 0 {
		q.usePort(request.PortNum)
	}
	if moves {
		if q.inReset = request.QPState == uverbs.QPReset; q.inReset {
			q.startOver()
		}
	}
	return nil
}

func (q *qp) usePort(port uint8) {
	offered := q.device.capFlags
	q.ethernet = q.device.ethernet[port]
	q.checksums = q.kind == uverbs.QPTypeUD && !q.ethernet && offered&capDatagramChecksum != 0 ||
		q.kind == uverbs.QPTypeRawPacket && q.ethernet && offered&capRawChecksum != 0
}

// startOver follows a reset, after which the adapter counts from zero.
func (q *qp) startOver() {
	q.recvCQ.qps.Reset(q)
	q.sendCQ.qps.Reset(q)
	q.send.Head, q.send.Tail, q.recv.Head, q.recv.Tail = 0, 0, 0, 0
	if q.recv.Slots > 0 {
		q.memory.Record[mlx.ReceivesPosted].Publish(0)
	}
}

func (q *qp) Destroy() error {
	err := q.device.file.DestroyQP(q.handle)
	q.recvCQ.qps.Remove(q.number, q)
	q.sendCQ.qps.Remove(q.number, q)
	return errors.Join(err, q.device.memory.Free(q.memory))
}
