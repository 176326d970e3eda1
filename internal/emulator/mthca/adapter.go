// Package mthca emulates the two kinds of InfiniHost adapter, and their kernel driver.
//
// It shares no code or layout with the back end of the same name, so that a
// mistake in one is not hidden by the same mistake in the other. Where a card
// would go wrong now and then, as when a link and a doorbell disagree, it fails the
// request every time.
package mthca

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

// An adapter is one kind of card.
type adapter struct {
	memFree bool
	// maxDescriptor is how many bytes of a slot the firmware can read.
	maxDescriptor uint32
}

// NewTavor returns an InfiniHost with memory of its own.
func NewTavor() emulator.Family { return adapter{maxDescriptor: 1008} }

// NewArbel returns an InfiniHost III in its mem-free mode.
func NewArbel() emulator.Family { return adapter{memFree: true, maxDescriptor: 496} }

func (a adapter) Model() emulator.Model {
	const mtu2048 = 4
	return emulator.Model{
		Name: "mthca0", Driver: uverbs.DriverMTHCA, ABI: 1, Links: emulator.InfiniBandOnly, MTU: mtu2048,
		QueueDepth: 16384, Segments: (a.maxDescriptor - datagramHeaders) / unitSize, CQEntries: 1<<17 - 1, Inline: a.maxDescriptor,
	}
}

func (a adapter) Open(private uverbs.Private) (emulator.Context, error) {
	const queuePairs = 1 << 16
	x := &context{adapter: a, cqs: map[uint32]*cq{}, qps: map[uint32]*qp{}, srqs: map[uint32]*srq{}}
	var tableSize uint32
	if a.memFree {
		tableSize = tablePages * tablePageSize
	}
	return x, respond(private, queuePairs, tableSize)
}

// A context has its own registers, through which it reaches only its own queues.
type context struct {
	adapter
	table [tablePages]tablePage
	cqs   map[uint32]*cq
	qps   map[uint32]*qp
	srqs  map[uint32]*srq
}

func (x *context) Map(uint64, int) ([]byte, error) { return nil, syscall.EINVAL }

func (x *context) MapRegisters(_ uint64, size int) (emulator.OnStore, error) {
	if size != os.Getpagesize() {
		return nil, syscall.EINVAL
	}
	return x.store, nil
}

// store ignores what a card would: another width or register, or an unknown queue.
func (x *context) store(offset int, stored []byte) {
	const send, receive, completion = 0x10, 0x18, 0x20
	if len(stored) != 8 {
		return
	}
	first, second := card.Uint32(stored), card.Uint32(stored[4:])
	q, s, c := x.qps[second>>8], x.srqs[second>>8], x.cqs[first&0xffffff]
	// Only the size of a first descriptor tells a queue pair's receives from an SRQ's.
	tavorReceives, shared := offset == receive && !x.memFree, first&sizeMask == 0
	switch {
	case offset == send && q != nil:
		q.sendDoorbell(first, second&0xff)
	case tavorReceives && shared && s != nil:
		s.doorbell(first, receiveCount(second))
	case tavorReceives && !shared && q != nil:
		q.receiveDoorbell(first, receiveCount(second))
	case offset == completion && c != nil:
		c.doorbell(first>>24, second)
	}
}

func receiveCount(word uint32) int { return int(uint8(word-1)) + 1 }

func (x *context) AllocPD(number uint32, private uverbs.Private) error {
	return respond(private, number)
}

func (x *context) Close() {}

func respond(private uverbs.Private, words ...uint32) error {
	if len(private.Response) < 4*len(words) {
		return syscall.EFAULT
	}
	for i, word := range words {
		host.PutUint32(private.Response[4*i:], word)
	}
	return nil
}

// load reads a word that software may be writing.
func load(word []byte) uint32 {
	return card.Uint32(host.AppendUint32(nil, mmio.Load32(uverbs.View[uint32](word))))
}

// publish writes a word that software may be watching.
func publish(word []byte, value uint32) {
	mmio.Publish32(uverbs.View[uint32](word), host.Uint32(card.AppendUint32(nil, value)))
}

func ceilPowerOfTwo(n uint32) uint32 { return 1 << bits.Len32(max(n, 1)-1) }

// slots are a ring of descriptors, somewhere in a region.
type slots struct {
	region             []byte
	start, count, size uint32
}

func (a adapter) newSlots(count, descriptor uint32) slots {
	if a.memFree && count > 0 {
		count = ceilPowerOfTwo(count)
	}
	return slots{count: count, size: max(64, ceilPowerOfTwo(descriptor))}
}

// address and at take any ordinal.
func (s slots) address(ordinal uint32) uint32 { return s.start + ordinal%s.count*s.size }
func (s slots) at(ordinal uint32) []byte      { return s.region[s.address(ordinal):][:s.size] }
func (s slots) before(ordinal uint32) []byte  { return s.at(ordinal%s.count + s.count - 1) }
func (s slots) end() uint32                   { return s.start + s.count*s.size }
