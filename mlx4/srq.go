package mlx4

import (
	"errors"
	"fmt"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/driver"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

// An srq's receives complete in any order, so its slots form a list. The adapter
// follows the links through what has been posted; from head to tail the same list
// goes on through the free slots. The tail is never posted: the adapter could
// read its link before we know what comes next.
type srq struct {
	device   *device
	memory   queueMemory
	ring     ring
	handle   uverbs.Handle
	number   driver.SRQNumber
	segments int
	xrcCQ    *cq // nil unless this is an XRC SRQ

	mu         sync.Mutex // posts take from the head; polls of any CQ add to the tail
	slots      []srqSlot
	head, tail uint16
	room       int
	posted     uint16 // ever, as in the record
}

// An srqSlot is our own account of a slot, which no store to the ring can spoil.
type srqSlot struct {
	id          driver.RequestID
	next        uint16
	outstanding bool
}

func (d *device) CreateSRQ(request driver.SRQRequest) (_ driver.SRQ, err error) {
	if request.MaxWR >= maxSlots || request.MaxSGE > maxSegments {
		return nil, fmt.Errorf("mlx4: %w: an SRQ of %d receives of %d segments", driver.ErrInvalid, request.MaxWR, request.MaxSGE)
	}
	// The kernel works out the same shape from the request.
	size := shape{slots: powerOfTwo(request.MaxWR + 1), stride: powerOfTwo(linkSize + max(request.MaxSGE, 1)*dataSize)}
	s := &srq{device: d, segments: int(request.MaxSGE)}
	if s.memory, err = d.alloc(size.size(), true); err != nil {
		return nil, err
	}
	s.initRing(ring{size, s.memory.rings})

	var (
		created  uverbs.CreateSRQResponse
		response numberResponse
	)
	if xrc := request.XRC; xrc == nil {
		created, err = d.file.CreateSRQ(request.CreateSRQRequest, s.memory.private(&response))
	} else {
		s.xrcCQ = xrc.CQ.(*cq)
		created, err = d.file.CreateXRCSRQ(request.CreateSRQRequest, xrc.Domain, s.xrcCQ.handle, s.memory.private(&response))
	}
	if err != nil {
		return nil, errors.Join(err, d.free(s.memory))
	}
	s.handle, s.number = created.SRQHandle, driver.SRQNumber(response.Number)
	if s.xrcCQ != nil {
		s.xrcCQ.xrcSRQs[s.number] = s
	}
	return s, nil
}

// initRing links all slots in order. The adapter reads a list to the end of its
// slot, so the entries that no request can reach must end it too.
func (s *srq) initRing(r ring) {
	s.ring, s.slots = r, make([]srqSlot, r.slots)
	s.tail, s.room = uint16(r.slots-1), int(r.slots-1)
	for index := range r.slots {
		s.link(uint16(index), uint16((index+1)%r.slots))
		for list := r.slot(index)[linkSize:]; len(list) > 0; list = list[dataSize:] {
			uverbs.View[dataSegment](list).Key = big32(endKey)
		}
	}
}

func (s *srq) link(from, to uint16) {
	s.slots[from].next = to
	uverbs.View[linkSegment](s.ring.slot(uint32(from))).Next = big16(to)
}

func (s *srq) Handle() uverbs.Handle       { return s.handle }
func (s *srq) Number() driver.SRQNumber    { return s.number }
func (s *srq) Caps() (depth, segments int) { return len(s.slots) - 1, s.segments }

func (s *srq) PostRecv(requests []driver.RecvRequest) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	count, refusal := admitReceives(requests, s.room)
	for i := range count {
		writeScatter(s.ring.slot(uint32(s.head))[linkSize:][:s.segments*dataSize], requests[i].Segments)
		slot := &s.slots[s.head]
		slot.id, slot.outstanding = requests[i].ID, true
		s.head = slot.next
	}
	if count > 0 {
		s.room -= count
		s.posted += uint16(count)
		s.memory.record.count.publish(uint32(s.posted))
	}
	return count, refusal
}

// retire ends the request in the slot that a CQE names, and makes that the tail.
func (s *srq) retire(index uint16) (id driver.RequestID, outstanding bool) {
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

// Destroy cleans only for XRC. Other SRQs outlive their queue pairs, which have
// done so.
func (s *srq) Destroy() error {
	err := s.device.file.DestroySRQ(s.handle)
	if s.xrcCQ != nil {
		s.xrcCQ.clean(func(entry *cqe) bool { return entry.isXRCReceive() && entry.xrcSRQ() == s.number })
		delete(s.xrcCQ.xrcSRQs, s.number)
	}
	return errors.Join(err, s.device.free(s.memory))
}
