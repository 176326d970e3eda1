package mlx

import (
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A SharedQueue is the ring of an SRQ, which repeats the links of a SlotList.
type SharedQueue struct {
	ring     Ring
	record   *Record
	segments int

	mu     sync.Mutex // posts take from the head; polls of any CQ add to the tail
	list   SlotList
	posted uint16 // ever, as in the record
}

// SharedShape is the shape that the kernel works out for an SRQ. The depth must
// be below 65536. Each slot has a link, and then data segments.
func SharedShape(depth, segments uint32) Shape {
	return Shape{Slots: PowerOfTwo(depth + 1), Stride: PowerOfTwo(1+max(segments, 1)) * Unit}
}

// NewSharedQueue links all slots in order. It writes no more than so many
// segments of each, though the adapter reads a list to the end of its slot.
func NewSharedQueue(r Ring, record *Record, segments int) *SharedQueue {
	s := &SharedQueue{ring: r, record: record, segments: segments, list: NewSlotList(r.Slots)}
	for index := range r.Slots {
		s.link(index, (index+1)%r.Slots)
	}
	return s
}

func (s *SharedQueue) link(from, to uint32) {
	uverbs.View[linkSegment](s.ring.Slot(from)).Next = Big16(uint16(to))
}

// Caps is as in driver.SRQ.
func (s *SharedQueue) Caps() (depth, segments int) { return s.list.Depth(), s.segments }

// PostRecv is as in driver.SRQ.
func (s *SharedQueue) PostRecv(requests []driver.RecvRequest) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	count, refusal := AdmitReceives(requests, s.list.Room())
	for i := range count {
		WriteScatter(s.ring.Slot(s.list.Take(requests[i].ID))[Unit:][:s.segments*Unit], requests[i].Segments)
	}
	if count > 0 {
		s.posted += uint16(count)
		s.record[ReceivesPosted].Publish(uint32(s.posted))
	}
	return count, refusal
}

// Retire ends the request in the slot that a CQE names, and makes that the tail.
func (s *SharedQueue) Retire(index uint16) (id driver.RequestID, outstanding bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	id, formerTail, outstanding := s.list.Retire(uint32(index))
	if outstanding {
		s.link(formerTail, uint32(index))
	}
	return id, outstanding
}
