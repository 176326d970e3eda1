package mthca

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
)

const (
	cqeSize = 32
	// The last word has the opcode in its first byte, and the owner in its last.
	lastWord       = cqeSize - 4
	ownedByAdapter = 0x80
)

// lastPackets has InfiniBand's opcode for the last of a message's several packets.
// That of a lone packet is two more.
var lastPackets = map[emulator.Op]byte{emulator.OpSend: 0x02, emulator.OpSendImmediate: 0x03, emulator.OpWriteImmediate: 0x09}

var transports = map[emulator.Service]byte{emulator.RC: 0x00, emulator.UC: 0x20, emulator.UD: 0x60}

// A descriptor's tag has its ordinal, or an SRQ's slot, for an index. The ID has
// its size in units, and above that how many descriptors had been counted by then.
func tag(index, units, counted uint32) emulator.Tag {
	return emulator.Tag{Index: index, ID: uint64(counted)<<32 | uint64(units)}
}

func (q *qp) queueOf(c emulator.Completion) *queue {
	if c.Receive {
		return &q.receives
	}
	return &q.sends
}

// alreadyReported says that a Tavor's earlier entry stands for this flush too.
func (q *qp) alreadyReported(c emulator.Completion) bool {
	return c.Status == driver.Flushed && !c.Shared && c.Tag.Index < q.queueOf(c).reported
}

func (q *qp) entryFor(c emulator.Completion) (entry [cqeSize]byte) {
	card.PutUint32(entry[0:], c.QP)
	card.PutUint32(entry[24:], q.addressOf(c))
	switch {
	case c.Status != driver.Success:
		entry[16], entry[28] = emulator.MellanoxSyndromes[c.Status], 0xff
		if c.Receive {
			entry[28] = 0xfe
		}
		card.PutUint16(entry[18:], q.cover(c))
	case c.Receive:
		card.PutUint32(entry[8:], c.SourceQP)
		entry[12] = c.ServiceLevel << 4
		if c.GRH {
			entry[13] = 0x80
		}
		card.PutUint16(entry[14:], c.SourceLID)
		if c.Op != emulator.OpSend {
			card.PutUint32(entry[16:], c.Immediate)
		}
		card.PutUint32(entry[20:], c.Length)
		entry[28] = transports[q.spec.Service] | lastPackets[c.Op]
		if c.Length <= 2048 || q.spec.Service == emulator.UD {
			entry[28] += 2
		}
	default:
		card.PutUint32(entry[20:], c.Length)
		entry[28], entry[29] = opcodes[c.Op], 0x80
	}
	return entry
}

func (q *qp) addressOf(c emulator.Completion) uint32 {
	if c.Shared {
		return q.srq.ring.address(c.Tag.Index)
	}
	ring := q.queueOf(c).slots
	address := ring.address(c.Tag.Index)
	if q.context.memFree && c.Receive && c.Status != driver.Success && address+ring.size == ring.end() {
		return -ring.size // as some firmware does
	}
	return address | uint32(c.Tag.ID)
}

// cover has a Tavor's entry for a failure stand for the flush of all that follows in
// the queue, and returns how many of those were counted. The entry for a receive
// that fails by itself stands for no more, so that both forms occur.
func (q *qp) cover(c emulator.Completion) uint16 {
	if q.context.memFree || c.Shared || c.Receive && c.Status != driver.Flushed {
		return 0
	}
	from := q.queueOf(c)
	from.reported = from.announced
	return uint16(from.counted - uint32(c.Tag.ID>>32))
}
