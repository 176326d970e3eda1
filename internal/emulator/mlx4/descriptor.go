package mlx4

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
)

const (
	unitSize      = 16
	lineSize      = 64
	maxDescriptor = 1008
	mask24        = 1<<24 - 1
	inlineFlag    = 1 << 31
)

// opcodes has the adapter's number for each operation.
var opcodes = [...]byte{
	emulator.OpSendInvalidate: 0x01,
	emulator.OpWrite:          0x08,
	emulator.OpWriteImmediate: 0x09,
	emulator.OpSend:           0x0a,
	emulator.OpSendImmediate:  0x0b,
	emulator.OpRead:           0x10,
	emulator.OpCompareSwap:    0x11,
	emulator.OpFetchAdd:       0x12,
}

func operation(opcode byte, service emulator.Service) (op emulator.Op, ok bool) {
	for i, known := range opcodes {
		if known != opcode {
			continue
		}
		switch op = emulator.Op(i); op {
		case emulator.OpSend, emulator.OpSendImmediate:
			return op, true
		case emulator.OpWrite, emulator.OpWriteImmediate, emulator.OpSendInvalidate:
			return op, service != emulator.UD
		}
		return op, service == emulator.RC
	}
	return 0, false
}

func alignUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }

func descriptorSize(descriptor []byte) int { return int(descriptor[7]&0x3f) * unitSize }

// parseSend reads a slot of a send ring, or a BlueFlame burst.
func parseSend(slot []byte, service emulator.Service) (send emulator.Send, ok bool) {
	if send.Op, ok = operation(slot[3], service); !ok {
		return send, false
	}
	reading := send.Op == emulator.OpRead
	atomic := send.Op == emulator.OpCompareSwap || send.Op == emulator.OpFetchAdd
	remote := reading || atomic || send.Op == emulator.OpWrite || send.Op == emulator.OpWriteImmediate

	// Any slot has room for the longest of these headers.
	payload := unitSize
	if service == emulator.UD {
		send.To = emulator.Destination{GID: [16]byte(slot[32:]), QP: card.Uint32(slot[48:]), QKey: card.Uint32(slot[52:])}
		send.To.LID, send.To.Global, send.To.ServiceLevel = card.Uint16(slot[22:]), slot[21]&0x80 != 0, slot[28]>>4
		payload += 3 * unitSize
	}
	if remote {
		send.Remote = driver.Remote{Address: card.Uint64(slot[16:]), Key: driver.RemoteKey(card.Uint32(slot[24:]))}
		payload += unitSize
	}
	if atomic {
		send.Operand, send.Compare = card.Uint64(slot[32:]), card.Uint64(slot[40:])
		payload += unitSize
	}

	const solicited, signaled, checksums = 0x02, 0x0c, 0x30
	flags, size := card.Uint32(slot[8:]), descriptorSize(slot)
	if service == emulator.UD {
		flags &^= checksums
	}
	send.Solicited, send.Signaled = flags&solicited != 0, flags&signaled == signaled
	send.Immediate = card.Uint32(slot[12:])
	if flags&^(solicited|signaled) != 0 || size < payload || size > len(slot) || !parsePayload(&send, slot[:size], payload) {
		return send, false
	}
	// A response needs somewhere to go. A mixed payload, which a card would take,
	// is more than the fabric carries.
	return send, len(send.Inline) == 0 || !reading && !atomic && len(send.Segments) == 0
}

// parsePayload reads the entries from an offset to the end of a descriptor.
func parsePayload(send *emulator.Send, descriptor []byte, offset int) bool {
	for offset < len(descriptor) {
		count := card.Uint32(descriptor[offset:])
		if count&inlineFlag == 0 {
			send.Segments = append(send.Segments, parseSegment(descriptor[offset:]))
			offset += unitSize
			continue
		}
		// An inline piece ends in the line in which it begins. A stamp that was
		// left in place does not.
		start, limit := offset+4, min(len(descriptor), alignUp(offset+1, lineSize))
		length := int(count &^ inlineFlag)
		if length > limit-start {
			return false
		}
		send.Inline = append(send.Inline, descriptor[start:start+length]...)
		offset = alignUp(start+length, unitSize)
	}
	return true
}

func parseSegment(entry []byte) driver.Segment {
	length := card.Uint32(entry)
	if length == 0 {
		length = 1 << 31
	}
	return driver.Segment{Length: length, Key: driver.LocalKey(card.Uint32(entry[4:])), Address: card.Uint64(entry[8:])}
}

// parseRecv reads a scatter list, which ends with its slot or at a special key.
func parseRecv(list []byte, index uint32) emulator.Recv {
	const lastKey = 0x100
	recv := emulator.Recv{Tag: emulator.Tag{Index: index}}
	for ; len(list) > 0 && card.Uint32(list[4:]) != lastKey; list = list[unitSize:] {
		if card.Uint32(list)&inlineFlag != 0 {
			recv.Fault = driver.LocalOperationError
		}
		recv.Segments = append(recv.Segments, parseSegment(list))
	}
	return recv
}
