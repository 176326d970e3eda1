package qlnxr

import (
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
)

// The firmware's number for an operation is its place in this list.
var sendOps = []emulator.Op{
	emulator.OpSend, emulator.OpSendImmediate, emulator.OpSendInvalidate,
	emulator.OpWrite, emulator.OpWriteImmediate, emulator.OpRead,
	emulator.OpCompareSwap, emulator.OpFetchAdd,
}

func isWrite(op emulator.Op) bool { return op == emulator.OpWrite || op == emulator.OpWriteImmediate }

func carriesWord(op emulator.Op) bool {
	return op == emulator.OpSendImmediate || op == emulator.OpSendInvalidate || op == emulator.OpWriteImmediate
}

// parseSend reads a send descriptor, which it may change and keep. It reports
// false unless every size in it agrees with the others.
func parseSend(wqe []byte) (send emulator.Send, ok bool) {
	if len(wqe) < 2*elementSize || int(wqe[14])*elementSize != len(wqe) || int(wqe[12]) >= len(sendOps) {
		return send, false
	}
	const signaled, fences, solicited, inline = 0x01, 0x06, 0x08, 0x10
	flags, length, data := wqe[13], uint64(le.Uint32(wqe[4:])), wqe[2*elementSize:]
	send.Op = sendOps[wqe[12]]
	send.Signaled, send.Solicited = flags&signaled != 0, flags&solicited != 0
	send.Remote = driver.Remote{Address: le.Uint64(wqe[16:]), Key: driver.RemoteKey(le.Uint32(wqe[24:]))}
	if carriesWord(send.Op) {
		send.Immediate = le.Uint32(wqe)
	}

	switch {
	case flags&^(signaled|fences|solicited|inline) != 0:
		return send, false
	case send.Op == emulator.OpCompareSwap || send.Op == emulator.OpFetchAdd:
		if len(data) != 2*elementSize || flags&inline != 0 {
			return send, false
		}
		if send.Op == emulator.OpCompareSwap {
			send.Compare = le.Uint64(data)
		}
		send.Operand, send.Segments = le.Uint64(data[8:]), parseGather(data[elementSize:])
		return send, true
	case flags&inline != 0:
		needed := (length + elementSize - 1) / elementSize * elementSize
		if send.Op == emulator.OpRead || length == 0 || length > maxInline || needed != uint64(len(data)) {
			return send, false
		}
		send.Inline = unreverse(data)[:length]
		return send, true
	}
	send.Segments = parseGather(data)
	return send, len(send.Segments) <= maxSegments && driver.Length(send.Segments) == length
}

// unreverse turns each 8 bytes around, in place.
func unreverse(words []byte) []byte {
	for word := range slices.Chunk(words, 8) {
		slices.Reverse(word)
	}
	return words
}

func parseGather(elements []byte) (segments []driver.Segment) {
	for e := range slices.Chunk(elements, elementSize) {
		segments = append(segments, driver.Segment{
			Length: le.Uint32(e), Address: le.Uint64(e[4:]), Key: driver.LocalKey(le.Uint32(e[12:])),
		})
	}
	return segments
}

// parseScatter leaves out empty segments, whose keys the firmware does not check.
func parseScatter(elements []byte, keyMask uint32) (segments []driver.Segment) {
	for e := range slices.Chunk(elements, elementSize) {
		if length := le.Uint32(e[8:]); length > 0 {
			segments = append(segments, driver.Segment{
				Address: le.Uint64(e), Length: length, Key: driver.LocalKey(le.Uint32(e[12:]) & keyMask),
			})
		}
	}
	return segments
}
