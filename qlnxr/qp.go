package qlnxr

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A qpHandle is our name for a queue pair, which the adapter repeats in each
// CQE. It is a serial number, so none ever stands for a second queue pair.
type qpHandle uint64

type qp struct {
	resources
	handle         qpHandle
	kernelHandle   uverbs.Handle
	number         driver.QPNumber
	caps           uverbs.QPCaps
	sendCQ, recvCQ *cq
	srq            *srq // or nil

	xrc, signalAll, atomics bool
	// push is the device's limits, less what this queue pair cannot use.
	push pushLimits

	send workQueue
	// previousSize lets the firmware walk the send queue backwards.
	previousSize uint8

	recv workQueue // with no memory if there is an SRQ, and on an XRC sender
	// recvFlags is the second register that an iWARP receive queue needs.
	recvFlags register
}

func (d *device) CreateQP(request driver.QPRequest) (driver.QP, error) {
	if err := d.checkQP(&request); err != nil {
		return nil, err
	}
	q := &qp{
		resources: resources{device: d}, handle: qpHandle(d.lastHandle.Add(1)),
		sendCQ: request.SendCQ.(*cq), recvCQ: request.RecvCQ.(*cq),
		xrc: request.QPType == uverbs.QPTypeXRCSend, signalAll: request.SQSigAll != 0,
	}
	q.srq, _ = request.SRQ.(*srq)
	reply, err := q.create(request.CreateQPRequest)
	if err != nil {
		return nil, errors.Join(err, q.release())
	}
	q.sendCQ.qps.Add(q.handle, q)
	q.recvCQ.qps.Add(q.handle, q)
	if err := q.findDoorbells(&reply); err != nil {
		return nil, errors.Join(err, q.Destroy())
	}
	q.push.legacy = d.pusher.legacy
	return q, nil
}

func (d *device) checkQP(request *driver.QPRequest) error {
	switch {
	case request.QPType == uverbs.QPTypeXRCSend && d.iwarp:
		return fmt.Errorf("%w: XRC needs RoCE", driver.ErrNotOffered)
	case request.QPType != uverbs.QPTypeRC && request.QPType != uverbs.QPTypeXRCSend:
		return fmt.Errorf("%w: qlnxr has only RC and XRC queue pairs", driver.ErrNotOffered)
	case max(request.MaxSendSGE, request.MaxRecvSGE) > maxSegments:
		return fmt.Errorf("%w: %d segments; a descriptor holds %d", driver.ErrInvalid, max(request.MaxSendSGE, request.MaxRecvSGE), maxSegments)
	case request.MaxInlineData > maxInline:
		return fmt.Errorf("%w: %d inline bytes; a descriptor holds %d", driver.ErrInvalid, request.MaxInlineData, maxInline)
	}
	return nil
}

func (q *qp) allocRings(asked uverbs.QPCaps) error {
	limits := &q.device.limits
	depth, err := depthWithin("send", asked.MaxSendWR, limits.SendDepth)
	if err != nil {
		return err
	}
	if err := q.send.init(&q.resources, depth, limits.SendElements); err != nil || q.xrc || q.srq != nil {
		return err
	}
	if depth, err = depthWithin("receive", asked.MaxRecvWR, limits.RecvDepth); err != nil {
		return err
	}
	return q.recv.init(&q.resources, depth, limits.RecvElements)
}

func (q *qp) create(request uverbs.CreateQPRequest) (reply createQPResponse, err error) {
	if err := q.allocRings(request.QPCaps); err != nil {
		return reply, err
	}
	send, recv := extentOf(q.send.memory), extentOf(q.recv.memory)
	private := createQPRequest{
		HandleHigh: uint32(q.handle >> 32), HandleLow: uint32(q.handle),
		SendAddress: send.Address, SendSize: send.Size, RecvAddress: recv.Address, RecvSize: recv.Size,
	}
	created, err := q.device.file.CreateQP(request, uverbs.Private{Request: uverbs.Bytes(&private), Response: uverbs.Bytes(&reply)})
	if err != nil {
		return reply, err
	}
	q.kernelHandle, q.number, q.atomics = created.QPHandle, driver.QPNumber(created.QPN), reply.Atomics != 0
	// The driver only checks the capacities. It is the rings that set them.
	q.caps = request.QPCaps
	q.caps.MaxSendWR, q.caps.MaxRecvWR = q.send.depth, q.recv.depth
	return reply, nil
}

func (q *qp) findDoorbells(reply *createQPResponse) (err error) {
	const size = 4
	q.send.doorbell, err = q.mapDoorbell(reply.SendDoorbell, size, reply.SendICID, reply.SendRecovery)
	if err != nil || q.recv.memory == nil {
		return err
	}
	q.recv.doorbell, err = q.mapDoorbell(reply.RecvDoorbell, size, reply.RecvICID, reply.RecvRecovery)
	if err == nil && q.device.iwarp {
		q.recvFlags, err = q.device.register(reply.RecvFlags, size, reply.RecvICID)
	}
	return err
}

func (q *qp) Handle() uverbs.Handle   { return q.kernelHandle }
func (q *qp) Number() driver.QPNumber { return q.number }
func (q *qp) Caps() uverbs.QPCaps     { return q.caps }

func (q *qp) Modify(request uverbs.ModifyQPRequest) error {
	resets := request.AttrMask&uverbs.QPAttrState != 0 && request.QPState == uverbs.QPReset
	if resets && q.device.iwarp {
		// The vendor's library does not rewind these rings, so the firmware may not.
		return fmt.Errorf("%w: an iWARP queue pair cannot be reset; make a new one", driver.ErrNotOffered)
	}
	request.QPHandle = q.kernelHandle
	if err := q.device.file.ModifyQP(request); err != nil {
		return err
	}
	if request.AttrMask&uverbs.QPAttrDest != 0 {
		q.push.enhanced = q.enhancedLimit(&request.Dest)
	}
	switch {
	case request.AttrMask&uverbs.QPAttrState == 0:
	case request.QPState == uverbs.QPRTR && !q.device.iwarp && q.recv.memory != nil:
		// The firmware has only now heard of the queue, and missed earlier doorbells.
		q.recv.doorbell.store16(uint16(q.recv.posted.load()))
	case resets:
		q.sendCQ.qps.Reset(q)
		q.recvCQ.qps.Reset(q)
		q.send.reset()
		q.recv.reset()
		q.previousSize = 0
	}
	return nil
}

// enhancedLimit says how much EDPM may push along a path. Its packets go straight
// to the wire, so they cannot reach the port that they leave. Nor is it known how
// the firmware wants XRC's extra header.
func (q *qp) enhancedLimit(to *uverbs.QPDest) int {
	limit := q.device.pusher.enhanced
	if limit == 0 || q.xrc {
		return 0
	}
	if source, err := q.device.file.QueryGID(to.PortNum, int(to.SGIDIndex)); err != nil || source.GID == to.DGID {
		return 0
	}
	return limit
}

func (q *qp) Destroy() error {
	err := q.device.file.DestroyQP(q.kernelHandle)
	q.sendCQ.qps.Remove(q.handle, q)
	q.recvCQ.qps.Remove(q.handle, q)
	return errors.Join(err, q.release())
}
