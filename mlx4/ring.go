package mlx4

import (
	"math/bits"
	"unsafe"

	"github.com/rdmaconn/rdmaconn/internal/driver"
	"github.com/rdmaconn/rdmaconn/internal/mmio"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

// A shape is the size of a ring. Both numbers are powers of two.
type shape struct {
	slots, stride uint32
}

func (s shape) size() int { return int(s.slots) * int(s.stride) }

// log2 rounds up. It takes 0 for 1.
func log2(n uint32) uint8 { return uint8(bits.Len32(max(n, 1) - 1)) }

func powerOfTwo(atLeast uint32) uint32 { return 1 << log2(atLeast) }

// roundUp needs a multiple that is a power of two.
func roundUp[N int | uint](n, multiple N) N { return (n + multiple - 1) &^ (multiple - 1) }

// A ring is an array of slots that the adapter reads or writes. Indices run
// freely: the low bits pick a slot, and the next one is the parity of the lap.
type ring struct {
	shape
	memory []byte
}

func (r *ring) slot(index uint32) []byte {
	start := int(index&(r.slots-1)) * int(r.stride)
	end := start + int(r.stride)
	return r.memory[start:end:end]
}

func (r *ring) oddLap(index uint32) bool { return index&r.slots != 0 }

// elements views a ring as an array. Indexing that costs one bounds check, where
// slicing bytes costs several at every step.
func elements[T wqeLine | cqe](r ring) []T {
	var element T
	memory := r.memory[:r.size()]
	return unsafe.Slice(uverbs.View[T](memory), uintptr(len(memory))/unsafe.Sizeof(element))
}

// A workQueue is a ring of requests that complete in order. The requests from
// tail up to head are outstanding.
//
// Posting owns head and polling owns tail. They run at once, so each publishes
// its own index after it has dealt with ids, and loads the other's.
type workQueue struct {
	ring
	ids        []driver.RequestID // by slot
	depth      uint32
	head, tail uint32
}

func newWorkQueue(r ring, depth uint32) workQueue {
	return workQueue{ring: r, ids: make([]driver.RequestID, r.slots), depth: depth}
}

func (w *workQueue) id(index uint32) *driver.RequestID { return &w.ids[index&(w.slots-1)] }

// room is how many more requests can be posted.
func (w *workQueue) room() int { return int(w.depth - (w.head - mmio.Load32(&w.tail))) }

// push makes a request outstanding. It must come before the adapter can see the
// request, or its completion could look like a forgery.
func (w *workQueue) push(id driver.RequestID) {
	*w.id(w.head) = id
	mmio.Publish32(&w.head, w.head+1)
}

// retire ends an outstanding request, and with it the skipped ones before it.
func (w *workQueue) retire(skipped uint32) (id driver.RequestID, outstanding bool) {
	if skipped >= mmio.Load32(&w.head)-w.tail {
		return 0, false
	}
	index := w.tail + skipped
	id = *w.id(index)
	mmio.Publish32(&w.tail, index+1)
	return id, true
}
