package rxe

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

type qp struct {
	device
	created    uverbs.CreateQPResponse
	send, recv ring
	doorbell   func() error
}

func (d device) CreateQP(request driver.QPRequest) (driver.QP, error) {
	if request.QPType > uverbs.QPTypeUD {
		return nil, fmt.Errorf("%w: Soft-RoCE has only RC, UC and UD queue pairs", driver.ErrNotOffered)
	}
	var rings createQPResponse
	created, err := d.kernel.CreateQP(request.CreateQPRequest, uverbs.Private{Response: uverbs.Bytes(&rings)})
	if err != nil {
		return nil, err
	}
	q := &qp{device: d, created: created, doorbell: d.kernel.PrepareDoorbell(created.QPHandle)}
	sendTail := max(int(created.MaxInlineData), int(created.MaxSendSGE)*segmentSize)
	if q.send, err = d.mapRing(rings.Send, sendSlotSize+sendTail); err == nil && request.SRQ == nil {
		q.recv, err = d.mapRing(rings.Recv, recvSlotSize+int(created.MaxRecvSGE)*segmentSize)
	}
	if err != nil {
		return nil, errors.Join(err, q.Destroy())
	}
	return q, nil
}

func (q *qp) Handle() uverbs.Handle   { return q.created.QPHandle }
func (q *qp) Number() driver.QPNumber { return driver.QPNumber(q.created.QPN) }

// Caps takes the depths from the rings, which the kernel rounds up.
func (q *qp) Caps() uverbs.QPCaps {
	caps := q.created.QPCaps
	caps.MaxSendWR, caps.MaxRecvWR = q.send.mask, q.recv.mask
	return caps
}

func (q *qp) Modify(request uverbs.ModifyQPRequest) error {
	request.QPHandle = q.created.QPHandle
	return q.kernel.ModifyQP(request)
}

func (q *qp) PostSend(requests []driver.SendRequest) (int, error) {
	posted, full := post(&q.send, requests, writeSend)
	if posted == 0 {
		return 0, full
	}
	if err := q.doorbell(); err != nil {
		return posted, fmt.Errorf("ring doorbell: %w", err)
	}
	return posted, full
}

func (q *qp) PostRecv(requests []driver.RecvRequest) (int, error) {
	return post(&q.recv, requests, writeRecv)
}

// post writes as many requests as fit, and hands them over together.
func post[Request driver.SendRequest | driver.RecvRequest](
	r *ring, requests []Request, write func(slot []byte, request *Request),
) (int, error) {
	first, room := r.vacant()
	count := min(room, len(requests))
	for i := range count {
		write(r.slot(first+uint32(i)), &requests[i])
	}
	r.produce(first + uint32(count))
	if count < len(requests) {
		return count, driver.ErrQueueFull
	}
	return count, nil
}

// writeSend replaces the whole header, since the kernel keeps its progress there.
func writeSend(slot []byte, request *driver.SendRequest) {
	header, tail := uverbs.View[sendSlot](slot), slot[sendSlotSize:]
	*header = sendSlot{
		ID:     uint64(request.ID),
		Opcode: uint32(request.Op),
		Flags:  uint32(request.Flags),
		// The first transmission goes by IOVA, and a retry by the target's address.
		IOVA: request.Remote.Address,
	}
	writeTarget(uverbs.Bytes(&header.Target), request)
	if request.Op == driver.OpSendInvalidate {
		binary.NativeEndian.PutUint32(header.Immediate[:], uint32(request.Invalidate))
	} else {
		binary.BigEndian.PutUint32(header.Immediate[:], request.Immediate)
	}
	if len(request.Inline) > 0 {
		length := uint32(copy(tail, request.Inline))
		header.Flags |= sendInline
		header.DMA = payload{Length: length, Resid: length}
	} else {
		header.DMA = writeSegments(tail, request.Segments)
	}
}

func writeTarget(target []byte, request *driver.SendRequest) {
	address, key := request.Remote.Address, uint32(request.Remote.Key)
	switch to := request.To; {
	case to != nil:
		*uverbs.View[datagramTarget](target) = datagramTarget{
			RemoteQPN: uint32(to.QP), RemoteQkey: uint32(to.QKey), AHNum: binary.NativeEndian.Uint32(to.Vector[:]),
		}
	case request.Op == driver.OpCompareSwap:
		*uverbs.View[atomicTarget](target) = atomicTarget{RemoteAddr: address, CompareAdd: request.Compare, Swap: request.Swap, Rkey: key}
	case request.Op == driver.OpFetchAdd:
		*uverbs.View[atomicTarget](target) = atomicTarget{RemoteAddr: address, CompareAdd: request.Add, Rkey: key}
	default:
		*uverbs.View[rdmaTarget](target) = rdmaTarget{RemoteAddr: address, Rkey: key}
	}
}

func writeRecv(slot []byte, request *driver.RecvRequest) {
	*uverbs.View[recvSlot](slot) = recvSlot{
		ID:  uint64(request.ID),
		DMA: writeSegments(slot[recvSlotSize:], request.Segments),
	}
}

func writeSegments(tail []byte, segments []driver.Segment) payload {
	for i, s := range segments {
		*uverbs.View[segment](tail[i*segmentSize:]) = segment{Addr: s.Address, Length: s.Length, Lkey: uint32(s.Key)}
	}
	length := uint32(driver.Length(segments))
	return payload{Length: length, Resid: length, NumSGE: uint32(len(segments))}
}

func (q *qp) Destroy() error {
	return errors.Join(q.kernel.DestroyQP(q.created.QPHandle), q.unmapRing(q.send), q.unmapRing(q.recv))
}
