package mlx5

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// cqeSize is how much of an entry is used: all of a small one, and the second
// half of a large one.
const cqeSize = 64

// The last byte of an entry, whose lowest bit is its lap.
const (
	kindSolicited     = 0x02
	kindResized       = 0x50
	kindSendFailed    = 0xd0
	kindReceiveFailed = 0xe0
)

var receiveKinds = map[emulator.Op]byte{
	emulator.OpWriteImmediate: 0x10,
	emulator.OpSend:           0x20,
	emulator.OpSendImmediate:  0x30,
	emulator.OpSendInvalidate: 0x40,
}

// encodeCQE has a clock that ticks once for each entry of the queue.
func encodeCQE(c emulator.Completion, version byte, tick uint32) (entry [cqeSize]byte) {
	switch {
	case version == 1:
		card.PutUint32(entry[32:], uint32(c.QPHandle))
	case c.Shared:
		card.PutUint32(entry[32:], uint32(c.Tag.ID))
	}
	card.PutUint32(entry[56:], c.QP)
	card.PutUint16(entry[60:], uint16(c.Tag.Index))
	if !c.Receive {
		entry[56] = opcodes[c.Op]
	}
	if c.Status != driver.Success {
		if entry[55], entry[63] = emulator.MellanoxSyndromes[c.Status], kindSendFailed; c.Receive {
			entry[63] = kindReceiveFailed
		}
		return entry
	}

	card.PutUint64(entry[48:], uint64(tick)+1)
	if c.Receive || c.Op == emulator.OpRead {
		card.PutUint32(entry[44:], c.Length)
	}
	if c.Receive {
		card.PutUint16(entry[22:], c.SourceLID)
		card.PutUint32(entry[24:], uint32(c.ServiceLevel)<<24|c.SourceQP)
		if c.GRH {
			entry[24] |= 0x10
		}
		if c.Op != emulator.OpSend {
			card.PutUint32(entry[36:], c.Immediate)
		}
		if entry[63] = receiveKinds[c.Op]; c.Solicited {
			entry[63] |= kindSolicited
		}
	}
	return entry
}

// publishCQE stores the word with the owner bit last.
func publishCQE(ring slots, index uint32, entry [cqeSize]byte) {
	const lastWord = cqeSize - 4
	entry[cqeSize-1] |= byte(index / ring.count() % 2)
	slot := ring.at(index)[ring.size-cqeSize:]
	copy(slot, entry[:lastWord])
	mmio.Publish32(uverbs.View[uint32](slot[lastWord:]), host.Uint32(entry[lastWord:]))
}
