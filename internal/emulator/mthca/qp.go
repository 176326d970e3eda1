package mthca

import (
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A ring that has a doorbell is read only during the store to it. The poster is then
// inside that store, so the ring holds still.
type qp struct {
	context *context
	spec    emulator.QPSpec
	srq     *srq

	sends, receives queue
	fetchedSends    []emulator.Send
	fetchedReceives []emulator.Recv // Tavor only
}

type queue struct {
	slots
	record record
	// announced is how many descriptors the adapter knows of. Of those, counted had
	// to wait for a doorbell, and reported are behind it after a failure.
	announced, counted, reported uint32
}

// CreateQP works out the rings from the capacities, as the driver does.
func (x *context) CreateQP(spec emulator.QPSpec, private uverbs.Private) (_ emulator.QP, err error) {
	request, err := emulator.DriverRequest(private, 32, 32)
	if err != nil {
		return nil, err
	}
	caps, headers := &spec.Caps, uint32(connectedHeaders)
	if spec.Service == emulator.UD {
		headers = datagramHeaders
	}
	sendSize := headers + max(caps.MaxSendSGE*unitSize, caps.MaxInlineData+4)
	if sendSize > x.maxDescriptor {
		return nil, syscall.EINVAL
	}
	sends, receives := x.newSlots(caps.MaxSendWR, sendSize), x.newSlots(caps.MaxRecvWR, (1+caps.MaxRecvSGE)*unitSize)
	sends.start = (receives.end() + sends.size - 1) / sends.size * sends.size
	if sends.region, err = spec.Regions.Hold(spec.PD, host.Uint32(request), int(sends.end()), false); err != nil {
		return nil, err
	}
	receives.region = sends.region

	room, most := min(sends.size, x.maxDescriptor)-headers, x.Model().Segments
	*caps = uverbs.QPCaps{
		MaxSendWR: sends.count, MaxSendSGE: min(most, room/unitSize), MaxInlineData: room - 4,
		MaxRecvWR: receives.count, MaxRecvSGE: min(most, min(receives.size, x.maxDescriptor)/unitSize-1),
	}
	q := &qp{context: x, spec: spec, sends: queue{slots: sends}, receives: queue{slots: receives}}
	q.srq, _ = spec.SRQ.(*srq)
	if q.sends.record, err = x.pinRecord(spec.Memory, request[8:], request[24:], sendRecord, spec.Number); err != nil {
		return nil, err
	}
	if q.receives.record, err = x.pinRecord(spec.Memory, request[16:], request[28:], receiveRecord, spec.Number); err != nil {
		return nil, err
	}
	x.qps[spec.Number] = q
	return q, nil
}

func (q *qp) Grant() emulator.Grant {
	return emulator.Grant{Caps: q.spec.Caps, SendDepth: int(q.sends.count)}
}

func (q *qp) Modify(request uverbs.ModifyQPRequest) {
	if request.AttrMask&uverbs.QPAttrState != 0 && request.QPState == uverbs.QPReset {
		q.sends = queue{slots: q.sends.slots, record: q.sends.record}
		q.receives = queue{slots: q.receives.slots, record: q.receives.record}
		q.fetchedSends, q.fetchedReceives = nil, nil
	}
}

func (q *qp) Destroy() { delete(q.context.qps, q.spec.Number) }

// sendDoorbell describes a batch's first descriptor. A card that is busy goes by the
// link to it instead, so both must say the same.
func (q *qp) sendDoorbell(word, units uint32) {
	sq := &q.sends
	if sq.count == 0 {
		return
	}
	first := link{address: word &^ 0x3f, opcode: byte(word & 0x1f), fence: word&0x20 != 0, units: units, counted: true}
	linked := linkIn(sq.before(sq.announced))
	if q.context.memFree {
		count, index := word>>24, uint16(word>>8)
		recorded := uint32(uint16(sq.record.count()) - index)
		first.address = sq.address(sq.announced)
		q.fetchSend(first, linked == first && index == uint16(sq.announced) && 0 < count && count <= recorded && recorded <= sq.count)
		for ; count > 1; count-- {
			next := linkIn(sq.before(sq.announced))
			q.fetchSend(next, next.counted)
		}
	} else {
		// A batch that fills the ring ends the list in the very slot that led to it.
		length := q.tavorBatchLength()
		q.fetchSend(first, linked == first || length == sq.count && linked == link{})
		for ; length > 1; length-- {
			q.fetchSend(linkIn(sq.before(sq.announced)), true)
		}
	}
	q.spec.Doorbell()
}

// tavorBatchLength follows the links until one is empty, or waits for a doorbell.
func (q *qp) tavorBatchLength() (length uint32) {
	sq := &q.sends
	for length = 1; length < sq.count; length++ {
		if next := linkIn(sq.before(sq.announced + length)); next.units == 0 || next.counted {
			break
		}
	}
	return length
}

func (q *qp) fetchSend(by link, sound bool) {
	sq := &q.sends
	send, status := q.parseSend(sq.at(sq.announced), by)
	if !sound || by.address != sq.address(sq.announced) {
		status = driver.LocalOperationError
	}
	if status != driver.Success {
		send = emulator.Send{Fault: status}
	}
	send.Tag = sq.announce(by)
	q.fetchedSends = append(q.fetchedSends, send)
}

func (w *queue) announce(by link) emulator.Tag {
	if by.counted {
		w.counted++
	}
	w.announced++
	return tag(w.announced-1, by.units, w.counted)
}

// receiveDoorbell is a Tavor's. It has the first descriptor's address and size.
func (q *qp) receiveDoorbell(word uint32, count int) {
	rq := &q.receives
	if rq.count == 0 {
		return
	}
	for i := range count {
		by := linkIn(rq.before(rq.announced))
		sound := by.opcode == 1 && by.counted
		if i == 0 {
			// The link has no size if a full ring's last descriptor has taken its slot.
			sound = sound && by.address == word&^0x3f && (by.units == word&sizeMask || by.units == 0)
			by.units = word & sizeMask
		}
		recv := parseRecv(rq.at(rq.announced), by.units, false, sound && by.address == rq.address(rq.announced))
		recv.Tag = rq.announce(by)
		q.fetchedReceives = append(q.fetchedReceives, recv)
	}
	q.spec.Doorbell()
}

func pop[T any](from *[]T) (oldest T, ok bool) {
	if len(*from) == 0 {
		return oldest, false
	}
	oldest, (*from)[0] = (*from)[0], oldest
	*from = (*from)[1:]
	return oldest, true
}

func (q *qp) NextSend() (emulator.Send, bool) { return pop(&q.fetchedSends) }

func (q *qp) NextRecv() (emulator.Recv, bool) {
	rq := &q.receives
	if !q.context.memFree {
		return pop(&q.fetchedReceives)
	}
	posted := uint32(uint16(rq.record.count() - rq.announced))
	if posted == 0 || rq.count == 0 {
		return emulator.Recv{}, false
	}
	by := linkIn(rq.before(rq.announced))
	recv := parseRecv(rq.at(rq.announced), by.units, true, posted <= rq.count && by.address == rq.address(rq.announced))
	recv.Tag = rq.announce(by)
	return recv, true
}
