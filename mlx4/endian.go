package mlx4

import (
	"math/bits"

	"golang.org/x/sys/cpu"

	"github.com/rdmaconn/rdmaconn/internal/mmio"
)

// The adapter is big-endian throughout. With these types a missed swap does not
// compile.
type (
	be16 uint16
	be32 uint32
	be64 uint64
)

func big16(v uint16) be16 {
	if cpu.IsBigEndian {
		return be16(v)
	}
	return be16(bits.ReverseBytes16(v))
}

func big32(v uint32) be32 {
	if cpu.IsBigEndian {
		return be32(v)
	}
	return be32(bits.ReverseBytes32(v))
}

func big64(v uint64) be64 {
	if cpu.IsBigEndian {
		return be64(v)
	}
	return be64(bits.ReverseBytes64(v))
}

func (b be16) value() uint16 { return uint16(big16(uint16(b))) }
func (b be32) value() uint32 { return uint32(big32(uint32(b))) }

// publish stores a word that the adapter may be watching. It sees the word only
// after our earlier accesses to the rings.
func (b *be32) publish(v uint32) { mmio.Publish32((*uint32)(b), uint32(big32(v))) }

// load reads a word that the adapter may be writing.
func (b *be32) load() uint32 { return be32(mmio.Load32((*uint32)(b))).value() }
