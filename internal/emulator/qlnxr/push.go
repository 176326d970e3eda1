package qlnxr

import (
	"bytes"
	"encoding/binary"
	"reflect"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
)

// maxLegacyPush is the longest message whose descriptor may be pushed.
const maxLegacyPush = 8192

// packetOps are InfiniBand's opcodes for the messages that EDPM can carry.
var packetOps = map[uint8]emulator.Op{
	0x04: emulator.OpSend,
	0x05: emulator.OpSendImmediate,
	0x17: emulator.OpSendInvalidate,
	0x0a: emulator.OpWrite,
	0x0b: emulator.OpWriteImmediate,
}

// pushAgrees says whether a DPM burst asks for the same as the descriptor in the
// ring. An adapter sends from the first and sends again from the second, so any
// difference would show only when a packet is lost. Here it shows at once.
func pushAgrees(burst []byte, inRing emulator.Send, alwaysAck bool) bool {
	params, body := le.Uint32(burst[4:]), burst[8:]
	if int(params&0x3f)*8 != len(burst) {
		return false
	}
	switch params >> 6 & 3 {
	case 0:
		pushed, ok := parseSend(unreverse(body))
		return ok && pushed.Inline == nil && driver.Length(pushed.Segments) <= maxLegacyPush && reflect.DeepEqual(pushed, inRing)
	case 1:
		return packetAgrees(params, body, inRing, alwaysAck)
	}
	return false
}

// packetAgrees checks an EDPM burst, which is a packet from after its base header.
func packetAgrees(params uint32, body []byte, inRing emulator.Send, alwaysAck bool) bool {
	bit := func(n int) bool { return params>>n&1 != 0 }
	op, known := packetOps[uint8(params>>8)]
	if !known || op != inRing.Op || inRing.Inline == nil ||
		bit(28) != (alwaysAck || inRing.Signaled) || bit(29) != inRing.Solicited || bit(30) != inRing.Signaled {
		return false
	}
	var packet []byte
	if isWrite(op) {
		packet = binary.BigEndian.AppendUint64(packet, inRing.Remote.Address)
		packet = binary.BigEndian.AppendUint32(packet, uint32(inRing.Remote.Key))
		packet = binary.BigEndian.AppendUint32(packet, uint32(len(inRing.Inline)))
	}
	if carriesWord(op) {
		packet = binary.BigEndian.AppendUint32(packet, inRing.Immediate)
	}
	packet = append(packet, inRing.Inline...)
	return int(params>>16&0x7ff) == len(packet) && len(body)-len(packet) < 8 && bytes.HasPrefix(body, packet)
}
