package mlx4

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
)

// cqeSize is how much of an entry is used: all of a small one, and the second
// half of a large one.
const cqeSize = 32

// The last byte of an entry.
const (
	cqeOwner     = 0x80
	cqeSend      = 0x40
	opcodeResize = 0x16
	opcodeError  = 0x1e
)

var receiveOpcodes = map[emulator.Op]byte{
	emulator.OpWriteImmediate: 0,
	emulator.OpSend:           1,
	emulator.OpSendImmediate:  2,
	emulator.OpSendInvalidate: 3,
}

// WriteCQE writes the entry with the given index, which runs freely, into a ring
// of 32- or 64-byte entries.
func WriteCQE(ring []byte, entrySize int, index uint32, c emulator.Completion) {
	var entry [cqeSize]byte
	card.PutUint32(entry[0:], c.QP)
	card.PutUint16(entry[24:], uint16(c.Tag.Index))
	switch {
	case c.Status != driver.Success:
		entry[27], entry[31] = emulator.MellanoxSyndromes[c.Status], opcodeError
	case c.Receive:
		source := c.SourceQP
		if c.GRH {
			source |= 1 << 31
		}
		if c.Op != emulator.OpSend {
			card.PutUint32(entry[4:], c.Immediate)
		}
		card.PutUint32(entry[8:], source)
		card.PutUint32(entry[12:], uint32(c.ServiceLevel)<<28|uint32(c.SourceLID))
		card.PutUint32(entry[20:], c.Length)
		entry[31] = receiveOpcodes[c.Op]
	default:
		if c.Op == emulator.OpRead {
			card.PutUint32(entry[20:], c.Length)
		}
		entry[31] = opcodes[c.Op]
	}
	if !c.Receive {
		entry[31] |= cqeSend
	}
	publishCQE(slots{ring, entrySize}, index, entry)
}

// publishCQE stores the word with the owner bit last.
func publishCQE(ring slots, index uint32, entry [cqeSize]byte) {
	const lastWord = cqeSize - 4
	slot := ring.at(index)[ring.size-cqeSize:]
	copy(slot, entry[:lastWord])
	store(slot[lastWord:], card.Uint32(entry[lastWord:])|ring.lap(index)*cqeOwner)
}
