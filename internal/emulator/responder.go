package emulator

import (
	"encoding/binary"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

const (
	atomicSize = 8
	// grhSize is the room for a network header that comes before a datagram.
	grhSize = 40
	// ownQKey in a datagram's Q_Key stands for that of the queue pair that sends it.
	ownQKey = 1 << 31
)

// An answer is what a requester hears from its peer. The zero value is nothing.
type answer struct {
	kind     answerKind
	status   driver.Status // if answered
	rnrTimer uint8         // if unready
}

type answerKind uint8

const (
	unanswered answerKind = iota
	unready
	answered
)

var acknowledged = answer{kind: answered}

func (q *qp) receives() bool { return q.state == uverbs.QPRTR || q.state == uverbs.QPRTS }

// respond carries out a request of the connected peer, whose memory is local.
func (q *qp) respond(from *qp, r *request, local pieces) answer {
	arrived := Completion{Op: r.Op, Length: r.length, Immediate: r.Immediate, Solicited: r.Solicited, SourceQP: from.number}
	switch r.Op {
	case OpSend, OpSendImmediate:
		return q.takeMessage(local, arrived)
	case OpSendInvalidate:
		// Only windows and fast registrations can be invalidated, and there are none.
		return q.refuse(driver.RemoteInvalidRequest, eventQPInvalidRequest)
	}

	needs := remoteWrite
	if r.Op == OpRead {
		needs = remoteRead
	} else if r.Op.isAtomic() {
		needs = remoteAtomic
	}
	if q.access&needs == 0 || needs != remoteWrite && q.responderDepth == 0 ||
		needs == remoteAtomic && r.Remote.Address%atomicSize != 0 {
		return q.refuse(driver.RemoteInvalidRequest, eventQPInvalidRequest)
	}
	target, ok := q.pd.reach(uint32(r.Remote.Key), r.Remote.Address, r.length, needs)
	if !ok {
		return q.refuse(driver.RemoteAccessError, eventQPAccessError)
	}

	switch r.Op {
	case OpRead:
		local.fill(pieces{target})
	case OpWrite:
		pieces{target}.fill(local)
	case OpWriteImmediate:
		recv, ok := q.nextRecv()
		if !ok {
			return answer{kind: unready, rnrTimer: q.rnrTimer}
		}
		pieces{target}.fill(local)
		q.completeRecv(recv, arrived)
	default:
		local.fill(pieces{applyAtomic(&r.Send, target)})
	}
	return acknowledged
}

// takePart takes the first bytes of a request whose other packets are lost. Only a write shows.
func (q *qp) takePart(r *request, local pieces, length uint32) {
	if r.Op != OpWrite && r.Op != OpWriteImmediate || q.access&remoteWrite == 0 {
		return
	}
	if target, ok := q.pd.reach(uint32(r.Remote.Key), r.Remote.Address, r.length, remoteWrite); ok {
		target = target[:length]
		for _, piece := range local {
			target = target[copy(target, piece):]
		}
	}
}

// applyAtomic returns what target held before.
func applyAtomic(send *Send, target []byte) []byte {
	before := binary.NativeEndian.Uint64(target)
	if send.Op == OpFetchAdd {
		binary.NativeEndian.PutUint64(target, before+send.Operand)
	} else if before == send.Compare {
		binary.NativeEndian.PutUint64(target, send.Operand)
	}
	return binary.NativeEndian.AppendUint64(nil, before)
}

// refuse breaks a reliable connection. On another, the request is only dropped.
func (q *qp) refuse(status driver.Status, event eventType) answer {
	if q.service == RC {
		q.abort(event)
	}
	return answer{kind: answered, status: status}
}

// takeMessage puts a message into the next receive.
func (q *qp) takeMessage(message pieces, arrived Completion) answer {
	recv, ok := q.nextRecv()
	if !ok {
		return answer{kind: unready, rnrTimer: q.rnrTimer}
	}
	owner := q.pd
	if q.srq != nil {
		owner = q.srq.pd
	}
	buffer, ok := owner.gather(recv.Segments, localWrite)
	failure := answer{kind: answered, status: driver.RemoteOperationError}
	switch {
	case recv.Fault != driver.Success:
		arrived.Status = recv.Fault
	case !ok:
		arrived.Status = driver.LocalProtectionError
	case buffer.length() < message.length():
		arrived.Status, failure.status = driver.LocalLengthError, driver.RemoteInvalidRequest
	default:
		buffer.fill(message)
		q.completeRecv(recv, arrived)
		return acknowledged
	}
	q.completeRecv(recv, arrived)
	q.fail()
	return failure
}

// takeDatagram drops in silence what is not for this queue pair, or finds no receive.
func (q *qp) takeDatagram(from *qp, r *request, payload pieces) {
	qkey := r.To.QKey
	if qkey&ownQKey != 0 {
		qkey = from.qkey
	}
	if q.service != UD || !q.receives() || qkey != q.qkey {
		return
	}
	arrived := Completion{
		Op: r.Op, Length: grhSize + r.length, Immediate: r.Immediate, Solicited: r.Solicited, SourceQP: from.number, GRH: true,
	}
	header := networkHeader(from.device, q.device, r.length)
	if q.device.port.infiniBand() {
		arrived.GRH, arrived.SourceLID, arrived.ServiceLevel = r.To.Global, from.device.port.lid, r.To.ServiceLevel
		header = routeHeader(from.device, r.To, r.length)
	}
	q.takeMessage(append(pieces{header}, payload...), arrived)
}

// networkHeader is a datagram's IP header, which RoCE v2 puts at the end of the
// room for a GRH. Its checksum is left out.
func networkHeader(from, to *device, payload uint32) []byte {
	const (
		udp        = 17
		transports = 8 + 12 + 8 + 4 // UDP, BTH, DETH and the CRC
		ipv4Size   = 20
	)
	header := make([]byte, grhSize)
	length := uint16(payload+3)&^3 + transports
	if from.address.Is4() && to.address.Is4() {
		ip := header[grhSize-ipv4Size:]
		ip[0], ip[8], ip[9] = 0x45, hopLimit, udp
		binary.BigEndian.PutUint16(ip[2:], ipv4Size+length)
		copy(ip[12:], from.address.AsSlice())
		copy(ip[16:], to.address.AsSlice())
		return header
	}
	header[0], header[6], header[7] = 0x60, udp, hopLimit
	binary.BigEndian.PutUint16(header[4:], length)
	*(*gid)(header[8:]), *(*gid)(header[24:]) = from.address.As16(), to.address.As16()
	return header
}

func (q *qp) nextRecv() (Recv, bool) {
	if q.srq != nil {
		return q.srq.next()
	}
	return q.rings.NextRecv()
}

func (q *qp) completeRecv(recv Recv, c Completion) {
	c.Tag, c.Receive, c.Shared = recv.Tag, true, q.srq != nil
	q.complete(q.recvCQ, c)
}
