package mlx4

import (
	"bytes"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// prefetchWindow is how far the adapter reads beyond the last descriptor posted.
const prefetchWindow = 2048

type qp struct {
	context *context
	spec    emulator.QPSpec

	// The send ring is read only during a register store. The poster is then
	// inside that store, so the ring holds still.
	sendRing slots
	nextSend uint32
	fetched  []emulator.Send

	recvRing   slots // empty if there is an SRQ
	recvRecord []byte
	nextRecv   uint16
}

func (x *context) CreateQP(spec emulator.QPSpec, private uverbs.Private) (emulator.QP, error) {
	request, err := emulator.DriverRequest(private, 19, 24)
	if err != nil {
		return nil, err
	}
	logSlots, logStride := request[16], request[17]
	if logSlots > 14 || logStride < 6 || logStride > 10 {
		return nil, syscall.EINVAL
	}
	hasRecvRing := spec.SRQ == nil
	if hasRecvRing != (spec.Caps.MaxRecvWR > 0) || hasRecvRing && spec.Caps.MaxRecvSGE == 0 {
		return nil, syscall.EINVAL
	}

	q := &qp{context: x, spec: spec, sendRing: slots{size: 1 << logStride}}
	sendSize, recvSize := q.sendRing.size<<logSlots, 0
	if hasRecvRing {
		caps := &q.spec.Caps
		caps.MaxRecvWR, caps.MaxRecvSGE = ceilPowerOfTwo(caps.MaxRecvWR), ceilPowerOfTwo(caps.MaxRecvSGE)
		q.recvRing.size = int(caps.MaxRecvSGE) * unitSize
		recvSize = q.recvRing.size * int(caps.MaxRecvWR)
	}
	memory, err := pinRing(spec.Memory, request, sendSize+recvSize)
	if err == nil && hasRecvRing {
		q.recvRecord, err = pinRecord(spec.Memory, request, 4)
	}
	if err != nil {
		return nil, err
	}
	if q.recvRing.size > q.sendRing.size {
		q.recvRing.memory, q.sendRing.memory = memory[:recvSize], memory[recvSize:]
	} else {
		q.sendRing.memory, q.recvRing.memory = memory[:sendSize], memory[sendSize:]
	}
	x.qps[spec.Number] = q
	return q, nil
}

// Grant repeats the send capacities that were asked for, as the driver does: it
// leaves the real ones for the process to work out.
func (q *qp) Grant() emulator.Grant {
	return emulator.Grant{Caps: q.spec.Caps, SendDepth: int(q.sendRing.count()-q.prefetchSlots()) - 1}
}

func (q *qp) Modify(request uverbs.ModifyQPRequest) {
	if request.AttrMask&uverbs.QPAttrState != 0 && request.QPState == uverbs.QPReset {
		q.nextSend, q.nextRecv, q.fetched = 0, 0, nil
	}
}

func (q *qp) Destroy() { delete(q.context.qps, q.spec.Number) }

func (q *qp) prefetchSlots() uint32 { return uint32(prefetchWindow / q.sendRing.size) }

// owns says whether software has handed over the slot on this index's lap.
func (q *qp) owns(index uint32) bool {
	return load(q.sendRing.at(index))>>31 == q.sendRing.lap(index)
}

// doorbell fetches descriptors for as long as the adapter owns them.
func (q *qp) doorbell() {
	for range q.sendRing.count() {
		if !q.owns(q.nextSend) {
			break
		}
		q.fetch(q.sendRing.at(q.nextSend))
	}
	q.run(true)
}

// blueFlame takes a descriptor from a burst. A card may drop the burst and read
// the ring instead, so both must say the same.
func (q *qp) blueFlame(burst []byte, inBuffer bool) {
	sound := inBuffer && q.owns(q.nextSend) &&
		card.Uint16(burst[1:]) == uint16(q.nextSend) &&
		len(burst) == alignUp(descriptorSize(burst), lineSize) &&
		bytes.HasPrefix(q.sendRing.at(q.nextSend), burst)
	q.fetch(burst)
	q.run(sound)
}

func (q *qp) fetch(descriptor []byte) {
	send, ok := parseSend(descriptor, q.spec.Service)
	if !ok {
		send = emulator.Send{Fault: driver.LocalOperationError}
	}
	send.Tag.Index = q.nextSend
	q.fetched = append(q.fetched, send)
	q.nextSend++
}

// run hands over what has been fetched. The last descriptor takes the blame for
// anything wrong with the way in which it was announced, or with what follows it.
func (q *qp) run(sound bool) {
	if len(q.fetched) == 0 {
		return
	}
	if !sound || !q.safeToPrefetch() {
		q.fetched[len(q.fetched)-1].Fault = driver.LocalOperationError
	}
	q.spec.Doorbell()
}

// safeToPrefetch says whether every line in the window shows that it is not yet
// valid: a slot's first line by its owner bit, and the others by their stamps.
func (q *qp) safeToPrefetch() bool {
	for ahead := range q.prefetchSlots() {
		index := q.nextSend + ahead
		if q.owns(index) {
			return false
		}
		for rest := q.sendRing.at(index)[lineSize:]; len(rest) > 0; rest = rest[lineSize:] {
			if card.Uint32(rest) != 0xffffffff {
				return false
			}
		}
	}
	return true
}

func (q *qp) NextSend() (emulator.Send, bool) {
	if len(q.fetched) == 0 {
		return emulator.Send{}, false
	}
	send := q.fetched[0]
	q.fetched[0] = emulator.Send{}
	q.fetched = q.fetched[1:]
	return send, true
}

func (q *qp) NextRecv() (emulator.Recv, bool) {
	posted := uint16(load(q.recvRecord)) - q.nextRecv
	if posted == 0 {
		return emulator.Recv{}, false
	}
	index := uint32(q.nextRecv)
	q.nextRecv++
	if uint32(posted) > q.recvRing.count() {
		return emulator.Recv{Tag: emulator.Tag{Index: index}, Fault: driver.LocalOperationError}, true
	}
	return parseRecv(q.recvRing.at(index), index), true
}
