package siw

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

type qp struct {
	device
	created    uverbs.CreateQPResponse
	send, recv ring
	signalAll  bool // the kernel sees to that only for its own users
	doorbell   func() error
	unheard    bool // the last doorbell was refused, so the kernel is not at work
}

func (d device) CreateQP(request driver.QPRequest) (driver.QP, error) {
	if request.QPType != uverbs.QPTypeRC {
		return nil, fmt.Errorf("%w: siw has only RC queue pairs", driver.ErrNotOffered)
	}
	request.MaxSendWR = max(request.MaxSendWR, 1) // the kernel takes no less
	var rings createQPResponse
	created, err := d.kernel.CreateQP(request.CreateQPRequest, uverbs.Private{Response: uverbs.Bytes(&rings)})
	if err != nil {
		return nil, err
	}
	q := &qp{device: d, created: created, signalAll: request.SQSigAll != 0, doorbell: d.kernel.PrepareDoorbell(created.QPHandle)}
	if q.send, err = d.mapRing(rings.SQKey, rings.NumSQE, sendSlotSize, 0); err == nil && request.SRQ == nil && rings.NumRQE > 0 {
		q.recv, err = d.mapRing(rings.RQKey, rings.NumRQE, recvSlotSize, 0)
	}
	if err != nil {
		return nil, errors.Join(err, q.Destroy())
	}
	return q, nil
}

func (q *qp) Handle() uverbs.Handle   { return q.created.QPHandle }
func (q *qp) Number() driver.QPNumber { return driver.QPNumber(q.created.QPN) }

// Caps goes by the rings, whose slots are the same whatever was asked for.
func (q *qp) Caps() uverbs.QPCaps {
	return uverbs.QPCaps{
		MaxSendWR: q.send.slots, MaxRecvWR: q.recv.slots, MaxSendSGE: maxSegments, MaxRecvSGE: maxSegments, MaxInlineData: maxInline,
	}
}

func (q *qp) Modify(request uverbs.ModifyQPRequest) error {
	if request.AttrMask&uverbs.QPAttrState != 0 && request.QPState == uverbs.QPReset {
		return fmt.Errorf("%w: an iWARP queue pair cannot be reset; make a new one", driver.ErrNotOffered)
	}
	request.QPHandle = q.created.QPHandle
	return q.kernel.ModifyQP(request)
}

func (q *qp) PostSend(requests []driver.SendRequest) (posted int, err error) {
	before := q.send.next - 1
	for ; posted < len(requests); posted++ {
		if err = q.writeSend(&requests[posted]); err != nil {
			break
		}
	}
	// While the kernel has yet to fetch the request before ours, it will come to
	// ours by itself. This load follows the stores that made them valid.
	if posted == 0 || !q.unheard && posted < int(q.send.slots) && q.send.valid(before) {
		return posted, err
	}
	// ENOTCONN means that the connection is ending, which the flushed receives and
	// the connection manager report; or only that the queue pair was locked.
	failure := q.doorbell()
	if q.unheard = failure != nil; q.unheard && !errors.Is(failure, syscall.ENOTCONN) {
		return posted, fmt.Errorf("ring doorbell: %w", failure)
	}
	return posted, err
}

func (q *qp) writeSend(request *driver.SendRequest) error {
	op, err := opcodeOf(request)
	if err != nil {
		return err
	}
	memory := q.send.vacant()
	if memory == nil {
		return driver.ErrQueueFull
	}
	slot := uverbs.View[sendSlot](memory)
	slot.ID, slot.Raddr, slot.Rkey = uint64(request.ID), request.Remote.Address, uint32(request.Remote.Key)
	if op == opSendInvalidate {
		slot.Rkey = uint32(request.Invalidate)
	}
	control := uint32(op)<<requestOpcodeShift | q.flagsOf(request.Flags)
	if len(request.Inline) > 0 {
		slot.SGE[0] = segment{Length: uint32(copy(memory[sendSlotSize-maxInline:], request.Inline))}
		control |= flagInline | 1<<segmentCountShift
	} else {
		control |= writeSegments(&slot.SGE, request.Segments)
	}
	q.send.produce(control)
	return nil
}

// opcodeOf refuses what the kernel would choke on: it leaves such a request in
// the ring for good, with all that follow it.
func opcodeOf(request *driver.SendRequest) (opcode, error) {
	switch request.Op {
	case driver.OpWrite:
		return opWrite, nil
	case driver.OpSend:
		return opSend, nil
	case driver.OpRead:
		if len(request.Segments) > 1 || request.Flags&driver.Fence != 0 {
			return 0, fmt.Errorf("%w: a read on siw takes one segment and no fence", driver.ErrNotOffered)
		}
		return opRead, nil
	case driver.OpSendInvalidate:
		if len(request.Inline) > 0 {
			return 0, fmt.Errorf("%w: a send with invalidate cannot be inline on siw", driver.ErrNotOffered)
		}
		return opSendInvalidate, nil
	default:
		return 0, fmt.Errorf("%w: siw has no immediate data and no atomics", driver.ErrNotOffered)
	}
}

func (q *qp) flagsOf(flags driver.SendFlags) (own uint32) {
	if flags&driver.Signaled != 0 || q.signalAll {
		own |= flagSignaled
	}
	if flags&driver.Solicited != 0 {
		own |= flagSolicited
	}
	if flags&driver.Fence != 0 {
		own |= flagFence
	}
	return own
}

func (q *qp) PostRecv(requests []driver.RecvRequest) (int, error) { return q.recv.postRecv(requests) }

func (q *qp) Destroy() error {
	return errors.Join(q.kernel.DestroyQP(q.created.QPHandle), q.unmapRing(q.send), q.unmapRing(q.recv))
}
