// Package mlx4 emulates a ConnectX-3 adapter and its kernel driver.
//
// It shares no code or layout with the back end of the same name, so that a
// mistake in one is not hidden by the same mistake in the other. Where a card
// would send stale bytes now and then, it fails the request every time.
package mlx4

import (
	"encoding/binary"
	"math/bits"
	"os"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// The adapter is big-endian. Its driver's commands are in the host's order.
var (
	card = binary.BigEndian
	host = binary.NativeEndian
)

// Config picks among the ways in which real adapters differ.
type Config struct {
	// SmallCQEs makes entries 32 bytes, not 64. The driver then speaks ABI 3.
	SmallCQEs bool
	// NoBlueFlame leaves only the doorbell, as on a virtual function.
	NoBlueFlame bool
}

// New returns an adapter with 64-byte CQEs and BlueFlame.
func New() emulator.Family { return Config{} }

// Model gives the limits that Linux reports for a ConnectX-3.
func (c Config) Model() emulator.Model {
	model := emulator.Model{
		Name: "mlx4_0", Driver: uverbs.DriverMLX4, ABI: 4,
		QueueDepth: 16351, Segments: 32, CQEntries: 1<<22 - 1, Inline: maxDescriptor,
	}
	if c.SmallCQEs {
		model.ABI = 3
	}
	return model
}

// Open answers GET_CONTEXT.
func (c Config) Open(private uverbs.Private) (emulator.Context, error) {
	const queuePairs, largeCQEs = 1 << 17, 1
	x := &context{cqeSize: 64, blueFlameSize: 512, cqs: map[uint32]*cq{}, qps: map[uint32]*qp{}}
	if c.NoBlueFlame {
		x.blueFlameSize = 0
	}
	sizes := host.AppendUint32(nil, queuePairs)
	sizes = host.AppendUint16(sizes, uint16(x.blueFlameSize))
	sizes = host.AppendUint16(sizes, uint16(x.blueFlameSize/64)) // registers in a page
	if c.SmallCQEs {
		x.cqeSize = 32
		return x, respond(private, sizes)
	}
	response := append(host.AppendUint32(nil, largeCQEs), sizes...)
	return x, respond(private, host.AppendUint32(response, uint32(x.cqeSize)))
}

// A context has its own registers, through which it reaches only its own queues.
type context struct {
	cqeSize       int
	blueFlameSize int // both buffers
	blueFlameTurn int // the offset of the buffer that must be used next
	cqs           map[uint32]*cq
	qps           map[uint32]*qp
}

func (x *context) Map(uint64, int) ([]byte, error) { return nil, syscall.EINVAL }

func (x *context) MapRegisters(offset uint64, size int) (emulator.OnStore, error) {
	switch page := os.Getpagesize(); {
	case size == page && offset == 0:
		return x.storeDoorbell, nil
	case size == page && offset == uint64(page) && x.blueFlameSize > 0:
		return x.storeBlueFlame, nil
	}
	return nil, syscall.EINVAL
}

func (x *context) AllocPD(number uint32, private uverbs.Private) error {
	return respondNumber(private, number)
}

func (x *context) Close() {}

func respond(private uverbs.Private, response []byte) error {
	if copy(private.Response, response) < len(response) {
		return syscall.EFAULT
	}
	return nil
}

func respondNumber(private uverbs.Private, number uint32) error {
	return respond(private, host.AppendUint32(nil, number))
}

// pinRing pins the ring whose address begins a request.
func pinRing(memory emulator.Pinner, request []byte, size int) ([]byte, error) {
	// The driver gives the adapter whole pages, and no offset into the first.
	address := host.Uint64(request)
	if address%uint64(os.Getpagesize()) != 0 {
		return nil, syscall.EINVAL
	}
	return memory.Pin(address, size)
}

// pinRecord pins the doorbell record whose address follows the ring's.
func pinRecord(memory emulator.Pinner, request []byte, size int) ([]byte, error) {
	address := host.Uint64(request[8:])
	if address%uint64(size) != 0 {
		return nil, syscall.EINVAL
	}
	return memory.PinRecord(address, size)
}

// load reads a word that software may be writing.
func load(word []byte) uint32 {
	var bytes [4]byte
	host.PutUint32(bytes[:], mmio.Load32(uverbs.View[uint32](word)))
	return card.Uint32(bytes[:])
}

// store writes a word that software may be watching.
func store(word []byte, value uint32) {
	var bytes [4]byte
	card.PutUint32(bytes[:], value)
	mmio.Publish32(uverbs.View[uint32](word), host.Uint32(bytes[:]))
}

func ceilPowerOfTwo(n uint32) uint32 { return 1 << bits.Len32(max(n, 1)-1) }

// slots is a ring, of a power of two of them.
type slots struct {
	memory []byte
	size   int
}

func (s slots) count() uint32 { return uint32(len(s.memory) / s.size) }

func (s slots) at(index uint32) []byte {
	return s.memory[int(index%s.count())*s.size:][:s.size]
}

// lap is 0 or 1.
func (s slots) lap(index uint32) uint32 { return index / s.count() % 2 }
