// Package mlx is what the back ends for Mellanox's adapters have in common. Each
// generation has its own send ring, CQE and doorbells, but has kept the byte
// order, the opcodes and syndromes, most segments of a work queue entry (WQE),
// the receive queues and the doorbell records.
package mlx

import (
	"math/bits"

	"golang.org/x/sys/cpu"

	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
)

// The adapters are big-endian throughout. With these types a missed swap does
// not compile.
type (
	// BE16 is 16 bits in the adapter's order.
	BE16 uint16
	// BE32 is 32 bits in the adapter's order.
	BE32 uint32
	// BE64 is 64 bits in the adapter's order.
	BE64 uint64
)

// Big16 puts a value in the adapter's order.
func Big16(v uint16) BE16 {
	if cpu.IsBigEndian {
		return BE16(v)
	}
	return BE16(bits.ReverseBytes16(v))
}

// Big32 puts a value in the adapter's order.
func Big32(v uint32) BE32 {
	if cpu.IsBigEndian {
		return BE32(v)
	}
	return BE32(bits.ReverseBytes32(v))
}

// Big64 puts a value in the adapter's order.
func Big64(v uint64) BE64 {
	if cpu.IsBigEndian {
		return BE64(v)
	}
	return BE64(bits.ReverseBytes64(v))
}

// Value undoes Big16.
func (b BE16) Value() uint16 { return uint16(Big16(uint16(b))) }

// Value undoes Big32.
func (b BE32) Value() uint32 { return uint32(Big32(uint32(b))) }

// Value undoes Big64.
func (b BE64) Value() uint64 { return uint64(Big64(uint64(b))) }

// Publish stores a word that the adapter may be watching. It sees the word only
// after our earlier accesses to the rings.
func (b *BE32) Publish(v uint32) { mmio.Publish32((*uint32)(b), uint32(Big32(v))) }

// Load reads a word that the adapter may be writing.
func (b *BE32) Load() uint32 { return BE32(mmio.Load32((*uint32)(b))).Value() }
