package mthca

import (
	"errors"
	"fmt"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// An srq's ring repeats the links of its list. All its WQEs have one size.
type srq struct {
	device   *device
	memory   queueMemory
	ring     ring
	handle   uverbs.Handle
	number   driver.SRQNumber
	segments uint32

	mu     sync.Mutex // posts take from the list; polls of any CQ add to it
	list   mlx.SlotList
	latest uint32 // the slot that was last posted to
	posted uint16 // ever, as in the record
}

func (d *device) CreateSRQ(request driver.SRQRequest) (_ driver.SRQ, err error) {
	if request.XRC != nil {
		return nil, notOffered("XRC")
	}
	if request.MaxWR >= maxSlots || request.MaxSGE > maxSegments {
		return nil, fmt.Errorf("mthca: %w: an SRQ of %d receives of %d segments; the most is %d of %d",
			driver.ErrInvalid, request.MaxWR, request.MaxSGE, maxSlots-1, maxSegments)
	}
	// The kernel works out the same shape from the request.
	s := &srq{device: d, segments: request.MaxSGE, ring: d.newRing(request.MaxWR+1, nextSize+request.MaxSGE*unit)}
	if s.memory, err = d.newQueueMemory(request.PD.Handle, int(s.ring.end()), forWork, recordShared); err != nil {
		return nil, err
	}
	s.ring.memory, s.list, s.latest = s.memory.memory, mlx.NewSlotList(s.ring.slots), s.ring.slots-1
	s.ring.endLists()
	for slot := range s.ring.slots - 1 {
		s.link(slot, slot+1)
	}

	var response numberResponse
	private := createSRQRequest{Key: s.memory.key, Index: s.memory.records[0].index, Page: s.memory.records[0].page}
	created, err := d.file.CreateSRQ(request.CreateSRQRequest, uverbs.Private{Request: uverbs.Bytes(&private), Response: uverbs.Bytes(&response)})
	if err != nil {
		return nil, errors.Join(err, d.freeQueue(s.memory))
	}
	s.handle, s.number = created.SRQHandle, driver.SRQNumber(response.Number)
	s.memory.label(response.Number)
	return s, nil
}

func (s *srq) link(from, to uint32) {
	s.ring.next(from).Link = mlx.Big32(s.ring.offset(to) | linkValid)
}

func (s *srq) Handle() uverbs.Handle       { return s.handle }
func (s *srq) Number() driver.SRQNumber    { return s.number }
func (s *srq) Caps() (depth, segments int) { return s.list.Depth(), int(s.segments) }

func (s *srq) PostRecv(requests []driver.RecvRequest) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	count, refusal := mlx.AdmitReceives(requests, s.list.Room())
	if !s.device.memFree {
		for done := 0; done < count; done += maxTavorBatch {
			s.postTavor(requests[done:min(count, done+maxTavorBatch)])
		}
	} else if count > 0 {
		for i := range count {
			s.write(&requests[i])
		}
		s.posted += uint16(count)
		s.memory.records[0].count.Publish(uint32(s.posted))
	}
	return count, refusal
}

func (s *srq) write(r *driver.RecvRequest) (slot uint32) {
	slot = s.list.Take(r.ID)
	mlx.WriteScatter(s.ring.wqe(slot)[nextSize:][:s.segments*unit], r.Segments)
	return slot
}

// postTavor marks the end of what has been posted in the list itself.
func (s *srq) postTavor(batch []driver.RecvRequest) {
	var first uint32
	for i := range batch {
		slot := s.write(&batch[i])
		s.ring.next(slot).Size = 0
		s.ring.next(s.latest).Size.Publish(awaitDoorbell)
		if s.latest = slot; i == 0 {
			first = slot
		}
	}
	s.device.ring(receiveDoorbell, s.ring.offset(first), uint32(s.number)<<8|uint32(len(batch)%maxTavorBatch))
}

// retire ends the request at the offset that a CQE names.
func (s *srq) retire(offset uint32) (id driver.RequestID, outstanding bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	slot := s.ring.slotAt(offset)
	id, formerTail, outstanding := s.list.Retire(slot)
	if outstanding {
		s.link(formerTail, slot)
	}
	return id, outstanding
}

// Destroy has no CQ to clean: its queue pairs have done that.
func (s *srq) Destroy() error {
	return errors.Join(s.device.file.DestroySRQ(s.handle), s.device.freeQueue(s.memory))
}
