// Package mlx5 emulates a ConnectX-5 adapter and its kernel driver.
//
// It shares no code or layout with the back end of the same name, so that a
// mistake in one is not hidden by the same mistake in the other. It refuses the
// commands that Linux's driver refuses, with the same errors, and with EOPNOTSUPP
// the features that it lacks. Where a card would send stale bytes now and then,
// it fails the request every time.
package mlx5

import (
	"encoding/binary"
	"math/bits"
	"os"
	"slices"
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

// The firmware's limits.
const (
	maxSendDescriptor = 1024
	maxRecvDescriptor = 512
	maxRingSlots      = 1 << 15
	maxCQSlots        = 1 << 22
)

// Config picks among the ways in which real adapters and their hosts differ.
type Config struct {
	// CQEVersion0 leaves the user index out of entries, as early firmware does.
	CQEVersion0 bool
	// LargeCacheLines has the kernel announce lines of 128 bytes.
	LargeCacheLines bool
	// NoBlueFlame is a host that does not combine stores, as with many virtual
	// functions.
	NoBlueFlame bool
}

// New returns an adapter with CQEs of version 1 and BlueFlame.
func New() emulator.Family { return Config{} }

// Model gives the limits that Linux reports.
func (c Config) Model() emulator.Model {
	return emulator.Model{
		Name: "mlx5_0", Driver: uverbs.DriverMLX5, ABI: 1,
		QueueDepth: maxRingSlots, Segments: 30, CQEntries: maxCQSlots - 1, Inline: maxSendDescriptor,
	}
}

// A context has its own registers, through which it reaches only its own queues.
type context struct {
	cqeVersion byte
	registers
	cqs map[uint32]*cq
	qps map[uint32]*qp
}

// Open answers GET_CONTEXT.
func (c Config) Open(private uverbs.Private) (emulator.Context, error) {
	const oldestSize, leastSize, devx, smallUARs, dynamicUARs = 8, 16, 1, 1, 2
	oldest := len(private.Request) == oldestSize
	if !oldest && len(private.Request) < leastSize {
		return nil, syscall.EINVAL
	}
	request := padded(private.Request, 32)
	flags, libraryCaps := host.Uint32(request[8:]), host.Uint64(request[24:])
	switch {
	case flags&^devx != 0 || !blank(request[12:16]) || !blank(request[17:24]):
		return nil, syscall.EOPNOTSUPP
	case flags == devx: // the firmware has no contexts for it
		return nil, syscall.EINVAL
	}

	x := &context{cqs: map[uint32]*cq{}, qps: map[uint32]*qp{}}
	if !c.CQEVersion0 {
		x.cqeVersion = min(request[16], 1)
	}
	x.registers = registers{size: 512, uarsInPage: 1, doorbellsOnly: oldest}
	if c.NoBlueFlame {
		x.size = 0
	}
	if libraryCaps&smallUARs != 0 {
		x.uarsInPage = os.Getpagesize() / uarSize
	}
	// A library that promises to allocate its own gets none, and so no queue.
	if libraryCaps&dynamicUARs == 0 {
		if err := x.allocate(host.Uint32(request), host.Uint32(request[4:])); err != nil {
			return nil, err
		}
	}
	copy(private.Response, x.describe(c, len(private.Response)))
	return x, nil
}

func (x *context) describe(c Config, room int) []byte {
	const queuePairs, resolvesAddresses = 1 << 17, 2
	cacheLine := 64
	if c.LargeCacheLines {
		cacheLine = 128
	}
	response := make([]byte, 72)
	for offset, value := range map[int]int{
		0: queuePairs, 4: x.size, 8: len(x.all), 12: cacheLine,
		20: maxRingSlots, 24: maxRingSlots, 28: maxRingSlots, 40: min(room, len(response)),
		56: bits.TrailingZeros(uarSize), 60: os.Getpagesize() / uarSize,
	} {
		host.PutUint32(response[offset:], uint32(value))
	}
	host.PutUint16(response[16:], maxSendDescriptor)
	host.PutUint16(response[18:], maxRecvDescriptor)
	host.PutUint16(response[32:], 1) // ports
	response[44], response[45] = x.cqeVersion, resolvesAddresses
	return response
}

func (x *context) Map(uint64, int) ([]byte, error) { return nil, syscall.EINVAL }

func (x *context) AllocPD(number uint32, private uverbs.Private) error {
	return respondNumber(private, number)
}

func (x *context) Resolve(gid [16]byte, private uverbs.Private) error {
	const responseSize = 10
	if len(private.Response) < responseSize {
		return syscall.EINVAL
	}
	mac := macOf(gid)
	copy(private.Response, append(host.AppendUint32(nil, responseSize), mac[:]...))
	return nil
}

// macOf stands in for the neighbour table.
func macOf(gid [16]byte) [6]byte { return [6]byte{2, 0, gid[12], gid[13], gid[14], gid[15]} }

func (x *context) Close() {}

// padded is a request as the driver sees it, with zeros for what was left out.
func padded(request []byte, size int) []byte {
	return append(slices.Clone(request), make([]byte, max(size-len(request), 0))...)
}

func blank(reserved []byte) bool {
	return !slices.ContainsFunc(reserved, func(b byte) bool { return b != 0 })
}

func respondNumber(private uverbs.Private, number uint32) error {
	if len(private.Response) < 4 {
		return syscall.EFAULT
	}
	host.PutUint32(private.Response, number)
	return nil
}

// pinRing pins the ring whose address begins a request. The adapter can be told
// of an offset into the first page in 64ths of it, but not for a CQ.
func pinRing(memory emulator.Pinner, request []byte, size, alignment int) ([]byte, error) {
	address := host.Uint64(request)
	if address%uint64(alignment) != 0 {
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
	return card.Uint32(host.AppendUint32(make([]byte, 0, 4), mmio.Load32(uverbs.View[uint32](word))))
}

func ceilPowerOfTwo(n uint32) uint32 { return 1 << bits.Len32(max(n, 1)-1) }

func alignUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }

// slots is a ring, of a power of two of them.
type slots struct {
	memory []byte
	size   int
}

func (s slots) count() uint32 { return uint32(len(s.memory) / s.size) }

func (s slots) at(index uint32) []byte {
	return s.memory[int(index%s.count())*s.size:][:s.size]
}
