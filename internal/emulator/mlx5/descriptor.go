package mlx5

import (
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
)

const (
	unitSize   = 16
	blockSize  = 64
	mask24     = 1<<24 - 1
	inlineFlag = 1 << 31
)

// opcodes has the adapter's number for each operation.
var opcodes = []byte{
	emulator.OpSendInvalidate: 0x01,
	emulator.OpWrite:          0x08,
	emulator.OpWriteImmediate: 0x09,
	emulator.OpSend:           0x0a,
	emulator.OpSendImmediate:  0x0b,
	emulator.OpRead:           0x10,
	emulator.OpCompareSwap:    0x11,
	emulator.OpFetchAdd:       0x12,
}

func descriptorSize(descriptor []byte) int { return int(descriptor[7]&0x3f) * unitSize }

// parseSend reads a copy of a descriptor's blocks, and keeps parts of it. Whether
// the service has the operation is for the fabric to say.
func parseSend(blocks []byte, service emulator.Service) (send emulator.Send, ok bool) {
	const solicited, signaled, fences = 0x02, 0x08, 0xe0
	op, flags, size := slices.Index(opcodes, blocks[3]), blocks[11], descriptorSize(blocks)
	if op < 0 || blocks[0] != 0 || blocks[7] > 0x3f || !blank(blocks[8:11]) || flags&^(solicited|signaled|fences) != 0 {
		return send, false
	}
	send.Op, send.Immediate = emulator.Op(op), card.Uint32(blocks[12:])
	send.Solicited, send.Signaled = flags&solicited != 0, flags&signaled != 0

	// The first block has room for the longest of these headers.
	payload := unitSize
	switch {
	case service == emulator.UD:
		if send.To, ok = parseVector(blocks[unitSize:]); !ok {
			return send, false
		}
		payload += 3 * unitSize
	case send.Op == emulator.OpCompareSwap || send.Op == emulator.OpFetchAdd:
		send.Operand, send.Compare = card.Uint64(blocks[32:]), card.Uint64(blocks[40:])
		payload += unitSize
		fallthrough
	case send.Op == emulator.OpWrite || send.Op == emulator.OpWriteImmediate || send.Op == emulator.OpRead:
		send.Remote = driver.Remote{Address: card.Uint64(blocks[16:]), Key: driver.RemoteKey(card.Uint32(blocks[24:]))}
		payload += unitSize
	}
	return send, payload <= size && size <= len(blocks) && parsePayload(&send, blocks[payload:size])
}

// parseVector reads the GID if the vector asks for a GRH, as on InfiniBand, or has
// that GID's MAC. Any other frame on Ethernet goes nowhere.
func parseVector(vector []byte) (to emulator.Destination, ok bool) {
	const long, withGRH = 0x80, 0x40
	to = emulator.Destination{
		QKey: card.Uint32(vector), QP: card.Uint32(vector[8:]) & mask24,
		ServiceLevel: vector[12] & 0xf, LID: card.Uint16(vector[14:]), Global: vector[28]&withGRH != 0,
	}
	if gid := [16]byte(vector[32:]); to.Global || [6]byte(vector[20:]) == macOf(gid) {
		to.GID = gid
	}
	return to, vector[8] == long
}

// parsePayload takes one run of inline bytes, or data segments. A mix, which a
// card would take, is more than the fabric carries.
func parsePayload(send *emulator.Send, payload []byte) bool {
	if len(payload) > 0 && card.Uint32(payload)&inlineFlag != 0 {
		length := int(card.Uint32(payload) &^ inlineFlag)
		if length > len(payload)-4 {
			return false
		}
		send.Inline = payload[4:][:length]
		return alignUp(4+length, unitSize) == len(payload)
	}
	for entry := range slices.Chunk(payload, unitSize) {
		if card.Uint32(entry)&inlineFlag != 0 {
			return false
		}
		send.Segments = append(send.Segments, parseSegment(entry))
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
