package mlx

import (
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/driver"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

// A SharedQueue is the ring of an SRQ. Its receives complete in any order, so its
// slots form a list. The adapter follows the links through what has been posted;
// from head to tail the same list goes on through the free slots. The tail is
// never posted: the adapter could read its link before we know what comes next.
type SharedQueue struct {
	ring     Ring
	record   *Record
	segments int

	mu         sync.Mutex // posts take from the head; polls of any CQ add to the tail
	slots      []sharedSlot
	head, tail uint16
	room       int
	posted     uint16 // ever, as in the record
}

// A sharedSlot is our own account of a slot, which no store to the ring can spoil.
type sharedSlot struct {
	id          driver.RequestID
	next        uint16
	outstanding bool
}

// SharedShape is the shape that the kernel works out for an SRQ. The depth must
// be below 65536. Each slot has a link, and then data segments.
func SharedShape(depth, segments uint32) Shape {
	return Shape{Slots: PowerOfTwo(depth + 1), Stride: PowerOfTwo(1+max(segments, 1)) * Unit}
}

// NewSharedQueue links all slots in order. It writes no more than so many
// segments of each, though the adapter reads a list to the end of its slot.
func NewSharedQueue(r Ring, record *Record, segments int) *SharedQueue {
	s := &SharedQueue{
		ring: r, record: record, segments: segments,
		slots: make([]sharedSlot, r.Slots), tail: uint16(r.Slots - 1), room: int(r.Slots - 1),
	}
	for index := range r.Slots {
		s.link(uint16(index), uint16((index+1)%r.Slots))
	}
	return s
}

func (s *SharedQueue) link(from, to uint16) {
	s.slots[from].next = to
	uverbs.View[linkSegment](s.ring.Slot(uint32(from))).Next = Big16(to)
}

// Caps is as in driver.SRQ.
func (s *SharedQueue) Caps() (depth, segments int) { return len(s.slots) - 1, s.segments }

// PostRecv is as in driver.SRQ.
func (s *SharedQueue) PostRecv(requests []driver.RecvRequest) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	count, refusal := admitReceives(requests, s.room)
	for i := range count {
		writeScatter(s.ring.Slot(uint32(s.head))[Unit:][:s.segments*Unit], requests[i].Segments)
		slot := &s.slots[s.head]
		slot.id, slot.outstanding = requests[i].ID, true
		s.head = slot.next
	}
	if count > 0 {
		s.room -= count
		s.posted += uint16(count)
		s.record[ReceivesPosted].Publish(uint32(s.posted))
	}
	return count, refusal
}

// Retire ends the request in the slot that a CQE names, and makes that the tail.
func (s *SharedQueue) Retire(index uint16) (id driver.RequestID, outstanding bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if int(index) >= len(s.slots) || !s.slots[index].outstanding {
		return 0, false
	}
	s.slots[index].outstanding = false
	s.link(s.tail, index)
	s.tail = index
	s.room++
	return s.slots[index].id, true
}
