package rxe

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// Sizes of the structs that slots are made of.
var (
	headerSize   = len(uverbs.Bytes(&ringHeader{}))
	sendSlotSize = len(uverbs.Bytes(&sendSlot{}))
	recvSlotSize = len(uverbs.Bytes(&recvSlot{}))
	segmentSize  = len(uverbs.Bytes(&segment{}))
	wcSize       = len(uverbs.Bytes(&uverbs.WC{}))
)

// A ring is a queue shared with the kernel. We produce requests and consume
// completions; the kernel owns the other index of each ring. One slot always
// stays empty, so that equal indices mean an empty ring.
type ring struct {
	memory []byte
	header *ringHeader
	// Private copies, so that no later store to the header can lead an index
	// outside the mapping.
	slotSize int
	mask     uint32
}

// newRing checks the kernel's description of a ring against its memory.
func newRing(memory []byte, minSlotSize int) (ring, error) {
	if len(memory) < headerSize {
		return ring{}, fmt.Errorf("rxe: a ring of %d bytes has no header", len(memory))
	}
	header := uverbs.View[ringHeader](memory)
	log2, mask := header.Log2ElemSize, header.IndexMask
	const maxLog2 = 16
	if log2 > maxLog2 || 1<<log2 < minSlotSize || mask&(mask+1) != 0 ||
		(uint64(mask)+1)<<log2 > uint64(len(memory)-headerSize) {
		return ring{}, fmt.Errorf("rxe: a ring of %d bytes claims slots of 2^%d bytes and the index mask %#x",
			len(memory), log2, mask)
	}
	return ring{memory: memory, header: header, slotSize: 1 << log2, mask: mask}, nil
}

func (d device) mapRing(where mapping, minSlotSize int) (ring, error) {
	memory, err := d.kernel.Map(where.Offset, int(where.Size))
	if err != nil {
		return ring{}, fmt.Errorf("rxe: mapping a ring: %w", err)
	}
	r, err := newRing(memory, minSlotSize)
	if err != nil {
		return ring{}, errors.Join(err, d.kernel.Unmap(memory))
	}
	return r, nil
}

func (d device) unmapRing(r ring) error {
	if r.memory == nil {
		return nil
	}
	return d.kernel.Unmap(r.memory)
}

func (r *ring) slot(index uint32) []byte {
	return r.memory[headerSize+int(index&r.mask)*r.slotSize:][:r.slotSize]
}

// vacant returns the first free slot's index and the number of free slots. The
// atomic load keeps our stores to them behind the kernel's last use.
func (r *ring) vacant() (first uint32, count int) {
	first = r.header.ProducerIndex
	return first, int((atomic.LoadUint32(&r.header.ConsumerIndex) - first - 1) & r.mask)
}

// produce hands the kernel the slots before end, after all stores to them.
func (r *ring) produce(end uint32) {
	atomic.StoreUint32(&r.header.ProducerIndex, end&r.mask)
}

// filled returns the first full slot's index and the number of full slots. The
// atomic load keeps our reads of them behind the kernel's stores.
func (r *ring) filled() (first uint32, count int) {
	first = r.header.ConsumerIndex
	return first, int((atomic.LoadUint32(&r.header.ProducerIndex) - first) & r.mask)
}

// consume gives the kernel back the slots before end, after all reads of them.
func (r *ring) consume(end uint32) {
	atomic.StoreUint32(&r.header.ConsumerIndex, end&r.mask)
}
