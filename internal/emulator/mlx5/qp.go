package mlx5

import (
	"bytes"
	"math/bits"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// noUserIndex is the user index of every queue pair if CQEs are of version 0.
const noUserIndex = mask24

type qp struct {
	context   *context
	spec      emulator.QPSpec
	userIndex uint32
	register  *register
	record    []byte // how many receives have been posted, then how many blocks

	// The send ring is read only during a register store. The poster is then
	// inside that store, so the ring holds still.
	sendRing slots
	// The blocks before nextSend have been fetched, and those before reported have
	// been given back by a CQE.
	nextSend, reported uint16
	fetched            []emulator.Send

	recvRing slots
	nextRecv uint16
}

func (x *context) CreateQP(spec emulator.QPSpec, private uverbs.Private) (emulator.QP, error) {
	const leastSize, reservedFrom = 48, 54
	request := padded(private.Request, 56)
	if len(private.Request) < leastSize || !blank(request[reservedFrom:]) {
		return nil, syscall.EINVAL
	}
	q := &qp{context: x, spec: spec, userIndex: host.Uint32(request[32:]), sendRing: slots{size: blockSize}}
	if err := checkQPFlags(host.Uint32(request[28:])); err != nil {
		return nil, err
	}
	if q.userIndex > mask24 || (q.userIndex == noUserIndex) != (x.cqeVersion == 0) || len(x.all) == 0 {
		return nil, syscall.EINVAL
	}
	if err := q.pin(request); err != nil {
		return nil, err
	}
	q.register = x.take()
	copy(private.Response, padded(host.AppendUint32(nil, q.register.index()), 40))
	x.qps[spec.Number] = q
	return q, nil
}

// checkQPFlags knows signatures, and data in CQEs. The other flags belong to other
// transports, or name a register that nobody has allocated.
func checkQPFlags(flags uint32) error {
	const signature, scatter, alwaysScatter = 1 << 0, 1 << 1, 1 << 8
	switch {
	case flags&^(signature|scatter|alwaysScatter) != 0:
		return syscall.EINVAL
	case flags != 0:
		return syscall.EOPNOTSUPP
	}
	return nil
}

// pin takes the shapes of the rings from the request, as the driver does. Some of
// the limits are the firmware's, whose refusal is EINVAL too.
func (q *qp) pin(request []byte) error {
	blocks, receives, logStride := host.Uint32(request[16:]), host.Uint32(request[20:]), host.Uint32(request[24:])
	if blocks > maxRingSlots || bits.OnesCount32(blocks) > 1 {
		return syscall.EINVAL
	}
	if caps := &q.spec.Caps; q.spec.SRQ != nil || caps.MaxRecvWR == 0 {
		caps.MaxRecvWR, caps.MaxRecvSGE = 0, 0
		if receives != 0 || logStride != 0 {
			return syscall.EINVAL
		}
	} else if receives > maxRingSlots || bits.OnesCount32(receives) != 1 ||
		logStride < 4 || logStride >= uint32(bits.Len(maxRecvDescriptor)) {
		return syscall.EINVAL
	}
	q.recvRing.size = 1 << logStride
	recvSize := int(receives) * q.recvRing.size
	if recvSize%blockSize != 0 {
		return syscall.EINVAL
	}
	memory, err := pinRing(q.spec.Memory, request, recvSize+int(blocks)*blockSize, blockSize)
	if err != nil {
		return err
	}
	q.recvRing.memory, q.sendRing.memory = memory[:recvSize], memory[recvSize:]
	q.record, err = pinRecord(q.spec.Memory, request, 8)
	return err
}

// Grant repeats the capacities that were asked for, as the driver does: it leaves
// the real ones for the process to work out.
func (q *qp) Grant() emulator.Grant {
	return emulator.Grant{Caps: q.spec.Caps, SendDepth: int(q.sendRing.count()), Handle: uint64(q.userIndex)}
}

func (q *qp) Modify(request uverbs.ModifyQPRequest) {
	if request.AttrMask&uverbs.QPAttrState != 0 && request.QPState == uverbs.QPReset {
		q.nextSend, q.reported, q.nextRecv, q.fetched = 0, 0, 0, nil
	}
}

func (q *qp) Destroy() {
	q.register.users--
	delete(q.context.qps, q.spec.Number)
}

// doorbell fetches all that the record tells of. The store is the last descriptor,
// or its first 8 bytes. A card may drop it and read the ring instead, so both must
// say the same. That descriptor takes the blame if they do not.
func (q *qp) doorbell(stored []byte, inBuffer bool) {
	posted := uint16(load(q.record[4:]))
	if posted == q.nextSend || q.sendRing.count() == 0 {
		return
	}
	var last []byte
	count, overrun := 0, uint32(posted-q.reported) > q.sendRing.count()
	for ; q.nextSend != posted && (count == 0 || !overrun); count++ {
		last = q.fetch(posted)
	}
	q.nextSend = posted
	announced := bytes.Equal(stored, last[:8]) || count == 1 && bytes.Equal(stored, last)
	if !announced || !inBuffer || overrun {
		q.fetched[len(q.fetched)-1].Fault = driver.LocalOperationError
	}
	q.spec.Doorbell()
}

// fetch parses the next descriptor, and returns its blocks.
func (q *qp) fetch(posted uint16) (blocks []byte) {
	first := q.nextSend
	size := descriptorSize(q.sendRing.at(uint32(first)))
	for len(blocks) < max(size, 1) && q.nextSend != posted {
		blocks = append(blocks, q.sendRing.at(uint32(q.nextSend))...)
		q.nextSend++
	}
	send, ok := parseSend(blocks, q.spec.Service)
	if !ok || card.Uint16(blocks[1:]) != first || card.Uint32(blocks[4:])>>8 != q.spec.Number {
		send = emulator.Send{Fault: driver.LocalOperationError}
	}
	send.Tag = emulator.Tag{Index: uint32(first), ID: uint64(q.nextSend)}
	q.fetched = append(q.fetched, send)
	return blocks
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
	posted := uint16(load(q.record)) - q.nextRecv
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
