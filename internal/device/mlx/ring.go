package mlx

import (
	"math/bits"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
)

// A Shape is the size of a ring. Both numbers are powers of two.
type Shape struct {
	Slots, Stride uint32
}

// Size is in bytes.
func (s Shape) Size() int { return int(s.Slots) * int(s.Stride) }

// In returns the ring of this shape at the start of some memory.
func (s Shape) In(memory []byte) Ring { return Ring{s, memory[:s.Size()]} }

// Log2 rounds up. It takes 0 for 1.
func Log2(n uint32) uint8 { return uint8(bits.Len32(max(n, 1) - 1)) }

// PowerOfTwo rounds up to one.
func PowerOfTwo(atLeast uint32) uint32 { return 1 << Log2(atLeast) }

// RoundUp needs a multiple that is a power of two.
func RoundUp[N int | uint | uint32](n, multiple N) N { return (n + multiple - 1) &^ (multiple - 1) }

// A Ring is an array of slots that the adapter reads or writes. Indices run
// freely: the low bits pick a slot, and the next one is the parity of the lap.
type Ring struct {
	Shape
	Memory []byte
}

// Slot returns the bytes for an index.
func (r *Ring) Slot(index uint32) []byte {
	start := int(index&(r.Slots-1)) * int(r.Stride)
	end := start + int(r.Stride)
	return r.Memory[start:end:end]
}

// OddLap gives the parity of an index's lap.
func (r *Ring) OddLap(index uint32) bool { return index&r.Slots != 0 }

// A WorkQueue is a ring of requests, one to a slot, that complete in order. The
// requests from Tail up to Head are outstanding.
//
// Posting owns Head and polling owns Tail. They run at once, so each publishes
// its own index after it has dealt with ids, and loads the other's.
type WorkQueue struct {
	Ring
	ids        []driver.RequestID // by slot
	depth      uint32
	Head, Tail uint32
}

// NewWorkQueue returns an empty queue, which lets depth requests be outstanding.
func NewWorkQueue(r Ring, depth uint32) WorkQueue {
	return WorkQueue{Ring: r, ids: make([]driver.RequestID, r.Slots), depth: depth}
}

func (w *WorkQueue) id(index uint32) *driver.RequestID { return &w.ids[index&(w.Slots-1)] }

// Room is how many more requests can be posted.
func (w *WorkQueue) Room() int { return int(w.depth - (w.Head - mmio.Load32(&w.Tail))) }

// Push makes a request outstanding. It must come before the adapter can see the
// request, or its completion could look like a forgery.
func (w *WorkQueue) Push(id driver.RequestID) {
	*w.id(w.Head) = id
	mmio.Publish32(&w.Head, w.Head+1)
}

// Retire ends an outstanding request, and with it the skipped ones before it.
func (w *WorkQueue) Retire(skipped uint32) (id driver.RequestID, outstanding bool) {
	if skipped >= mmio.Load32(&w.Head)-w.Tail {
		return 0, false
	}
	index := w.Tail + skipped
	id = *w.id(index)
	mmio.Publish32(&w.Tail, index+1)
	return id, true
}
