package mthca

import (
	"bytes"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
)

const (
	unitSize = 16
	// What comes before the payload, at most.
	datagramHeaders, connectedHeaders = 64, 32

	sizeMask   = 0x3f
	inlineFlag = 1 << 31
	lastKey    = 0x100
)

// opcodes has the adapter's number for each operation.
var opcodes = map[emulator.Op]byte{
	emulator.OpWrite:          0x08,
	emulator.OpWriteImmediate: 0x09,
	emulator.OpSend:           0x0a,
	emulator.OpSendImmediate:  0x0b,
	emulator.OpRead:           0x10,
	emulator.OpCompareSwap:    0x11,
	emulator.OpFetchAdd:       0x12,
}

// A link is what the first two words of a descriptor say about the next one.
type link struct {
	address, units uint32
	opcode         byte
	fence          bool
	// counted says that the next one waits to be counted by a doorbell or a record.
	counted bool
}

func linkIn(descriptor []byte) link {
	target, size := card.Uint32(descriptor), card.Uint32(descriptor[4:])
	return link{
		address: target &^ 0x3f, opcode: byte(target & 0x1f),
		units: size & sizeMask, fence: size&0x40 != 0, counted: size&0x80 != 0,
	}
}

// parseSend reads the descriptor that a link leads to. It may be of no use if the
// status is not Success.
func (q *qp) parseSend(slot []byte, by link) (send emulator.Send, _ driver.Status) {
	const always, solicited, signaled = 0x01, 0x02, 0x08
	known := false
	for op, opcode := range opcodes {
		if opcode == by.opcode {
			send.Op, known = op, true
		}
	}
	flags := card.Uint32(slot[8:])
	send.Solicited, send.Signaled = flags&solicited != 0, flags&signaled != 0 || q.spec.SignalAll
	send.Immediate = card.Uint32(slot[12:])

	// Any slot has room for the longest of these headers.
	payload := uint32(unitSize)
	switch {
	case q.spec.Service == emulator.UD:
		var status driver.Status
		if send.To, status = q.parseDestination(slot[unitSize:]); status != driver.Success {
			return send, status
		}
		payload = datagramHeaders
	case send.Op != emulator.OpSend && send.Op != emulator.OpSendImmediate:
		send.Remote = driver.Remote{Address: card.Uint64(slot[16:]), Key: driver.RemoteKey(card.Uint32(slot[24:]))}
		payload = connectedHeaders
		if send.Op == emulator.OpCompareSwap || send.Op == emulator.OpFetchAdd {
			send.Operand, send.Compare = card.Uint64(slot[32:]), card.Uint64(slot[40:])
			payload += unitSize
		}
	}
	size := by.units * unitSize
	if !known || flags&^(solicited|signaled) != always || size < payload || size > min(uint32(len(slot)), q.context.maxDescriptor) ||
		!parsePayload(&send, slot[payload:size]) {
		return send, driver.LocalOperationError
	}
	return send, driver.Success
}

func (q *qp) parseDestination(segment []byte) (to emulator.Destination, _ driver.Status) {
	const port, vectorSize = 1, 32
	vector := segment[:vectorSize]
	if !q.context.memFree {
		var ok bool
		if vector, ok = q.spec.Regions.Read(q.spec.PD, card.Uint32(segment[4:]), card.Uint64(segment[8:]), vectorSize); !ok {
			return to, driver.LocalProtectionError
		}
	}
	to = emulator.Destination{
		Global: vector[5]&0x80 != 0, LID: card.Uint16(vector[6:]), ServiceLevel: vector[12] >> 4, GID: [16]byte(vector[16:]),
		QP: card.Uint32(segment[32:]), QKey: card.Uint32(segment[36:]),
	}
	if card.Uint32(vector) != port<<24|q.spec.PD || vector[10]>>4 != 3 || q.context.memFree && !to.Global && to.GID[15] != 2 {
		return to, driver.LocalOperationError
	}
	return to, driver.Success
}

// parsePayload takes one inline piece that ends in the last unit, or data segments.
func parsePayload(send *emulator.Send, payload []byte) (ok bool) {
	if len(payload) > 0 && card.Uint32(payload)&inlineFlag != 0 {
		length, room := int(card.Uint32(payload)&^inlineFlag), len(payload)-4
		if length > room || length <= room-unitSize {
			return false
		}
		send.Inline = bytes.Clone(payload[4:][:length])
		return true
	}
	send.Segments, ok = parseSegments(payload, false)
	return ok
}

// parseSegments reads to the end of a list or, if it may have one, to a special key.
func parseSegments(list []byte, endsByKey bool) (segments []driver.Segment, ok bool) {
	for ; len(list) > 0; list = list[unitSize:] {
		segment := driver.Segment{Length: card.Uint32(list), Key: driver.LocalKey(card.Uint32(list[4:])), Address: card.Uint64(list[8:])}
		switch {
		case endsByKey && segment.Key == lastKey:
			return segments, true
		case segment.Length&inlineFlag != 0:
			return nil, false
		case segment.Length == 0:
			segment.Length = 1 << 31
		}
		segments = append(segments, segment)
	}
	return segments, true
}

// parseRecv reads so many units of a slot, if all was sound on the way there.
func parseRecv(slot []byte, units uint32, endsByKey, sound bool) (recv emulator.Recv) {
	if size := int(units) * unitSize; sound && size >= unitSize && size <= len(slot) {
		if recv.Segments, sound = parseSegments(slot[unitSize:size], endsByKey); sound {
			return recv
		}
	}
	return emulator.Recv{Fault: driver.LocalOperationError}
}
