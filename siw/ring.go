package siw

import (
	"fmt"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// Sizes of the structs that rings are made of.
var (
	sendSlotSize       = len(uverbs.Bytes(&sendSlot{}))
	recvSlotSize       = len(uverbs.Bytes(&recvSlot{}))
	completionSlotSize = len(uverbs.Bytes(&completionSlot{}))
	notificationSize   = len(uverbs.Bytes(&notification{}))
)

// A ring is an array shared with the kernel. No index is shared: the producer
// sets a slot's flagValid, and the consumer clears it.
type ring struct {
	memory   []byte
	slotSize int
	slots    uint32 // a power of two, or none
	next     uint32 // the slot that we use next; it wraps
}

// mapRing maps so many slots, and extra bytes after them.
func (d device) mapRing(key uint64, slots uint32, slotSize, extra int) (ring, error) {
	const maxSlots = 1 << 22
	if slots == 0 || slots > maxSlots || slots&(slots-1) != 0 {
		return ring{}, fmt.Errorf("siw: the kernel describes a ring of %d slots", slots)
	}
	memory, err := d.kernel.Map(key, int(slots)*slotSize+extra)
	if err != nil {
		return ring{}, fmt.Errorf("siw: mapping a ring: %w", err)
	}
	return ring{memory: memory, slotSize: slotSize, slots: slots}, nil
}

func (d device) unmapRing(r ring) error {
	if r.memory == nil {
		return nil
	}
	return d.kernel.Unmap(r.memory)
}

func (r *ring) slot(index uint32) []byte {
	return r.memory[int(index&(r.slots-1))*r.slotSize:][:r.slotSize]
}

func controlOf(slot []byte) *uint32 { return &uverbs.View[head](slot).Control }

func (r *ring) valid(index uint32) bool {
	return atomic.LoadUint32(controlOf(r.slot(index)))&flagValid != 0
}

// vacant returns the next slot, or nil if the kernel has not fetched its last
// request. The atomic load keeps our stores behind the kernel's reads.
func (r *ring) vacant() []byte {
	if r.slots == 0 || r.valid(r.next) {
		return nil
	}
	return r.slot(r.next)
}

// produce hands the kernel the slot that vacant returned, after all stores to it.
func (r *ring) produce(control uint32) {
	atomic.StoreUint32(controlOf(r.slot(r.next)), control|flagValid)
	r.next++
}

func (r *ring) postRecv(requests []driver.RecvRequest) (int, error) {
	for i := range requests {
		memory := r.vacant()
		if memory == nil {
			return i, driver.ErrQueueFull
		}
		slot := uverbs.View[recvSlot](memory)
		slot.ID = uint64(requests[i].ID)
		r.produce(writeSegments(&slot.SGE, requests[i].Segments))
	}
	return len(requests), nil
}

// writeSegments returns their part of the control word. The kernel takes a read's
// length from the first, even if there are none.
func writeSegments(to *[maxSegments]segment, segments []driver.Segment) (control uint32) {
	to[0] = segment{}
	for i, s := range segments {
		to[i] = segment{Laddr: s.Address, Length: s.Length, Lkey: uint32(s.Key)}
	}
	return uint32(len(segments)) << segmentCountShift
}
