package qlnxr

import (
	"errors"
	"fmt"
	"iter"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A cursor is a place in a CQ's ring. The adapter writes each entry's toggle bit
// as 1 on the first lap and flips it on each, so an entry is ours if its bit is
// the cursor's.
type cursor struct {
	memory []byte
	offset int
	toggle uint8
}

// entry returns the entry at the cursor, or nil if the adapter still owns it.
func (c *cursor) entry() *cqe {
	e := (*cqe)(c.memory[c.offset : c.offset+cqeSize : c.offset+cqeSize])
	if e.toggle() != c.toggle {
		return nil
	}
	mmio.FromDevice() // the toggle bit, before the rest of the entry
	return e
}

func (c *cursor) advance() {
	if c.offset += cqeSize; c.offset == len(c.memory) {
		c.offset, c.toggle = 0, c.toggle^cqeToggle
	}
}

type cq struct {
	resources
	handle   uverbs.Handle
	doorbell doorbell

	// We own the entries from next up to the first with the wrong toggle bit. The
	// adapter gets those before next back when it is told of consumed.
	next     cursor
	consumed uint32
	// armed goes out with every doorbell, until the event has been read.
	armed armFlags

	// A CQE is believed only as far as these tables bear it out.
	qps     driver.CQTable[qpHandle, qp]
	lastQP  *qp // spares most lookups
	xrcSRQs driver.CQTable[srqID, srq]
}

func (d *device) CreateCQ(request driver.CQRequest) (driver.CQ, error) {
	switch {
	case request.Timestamps:
		return nil, fmt.Errorf("%w: qlnxr has no timestamps", driver.ErrNotOffered)
	case request.CQE == 0 || request.CQE >= d.limits.CQEntries:
		return nil, fmt.Errorf("%w: a CQ of %d entries; the adapter takes at least 1 and fewer than %d",
			driver.ErrInvalid, request.CQE, d.limits.CQEntries)
	}
	c := &cq{resources: resources{device: d}}
	c.qps, c.xrcSRQs = driver.NewCQTable[qpHandle](request, c.discard), driver.NewCQTable[srqID](request, c.discardXRC)
	// The kernel does the same sum, with the slot that the firmware leaves empty.
	ring, err := c.allocRing((int(request.CQE) + 1) * cqeSize)
	if err != nil {
		return nil, err
	}
	c.next = cursor{memory: ring, toggle: cqeToggle}

	var reply createCQResponse
	where := extentOf(ring)
	created, err := d.file.CreateCQ(request.CreateCQRequest, uverbs.Private{Request: uverbs.Bytes(&where), Response: uverbs.Bytes(&reply)})
	if errors.Is(err, syscall.EINVAL) { // the driver's word for any failure, and the size is good
		err = fmt.Errorf("%w, or the adapter has no CQ left: %w", driver.ErrMemlock, err)
	}
	if err != nil {
		return nil, errors.Join(err, c.release())
	}
	c.handle = created.CQHandle
	if slots := len(ring) / cqeSize; int(created.CQE) != slots {
		err = fmt.Errorf("qlnxr: the kernel has made a CQ of %d entries over a ring of %d", created.CQE, slots)
	} else {
		c.doorbell, err = c.mapDoorbell(reply.Doorbell, 8, reply.ICID, reply.Recovery)
	}
	if err != nil {
		return nil, errors.Join(err, c.Destroy())
	}
	return c, nil
}

func (c *cq) Handle() uverbs.Handle { return c.handle }
func (c *cq) Entries() int          { return len(c.next.memory)/cqeSize - 1 }

func (c *cq) Arm(solicitedOnly bool) error {
	c.armed = armAny
	if solicitedOnly {
		c.armed = armSolicited
	}
	c.doorbell.ringCQ(c.consumed, c.armed)
	return nil
}

func (c *cq) EventRead() { c.armed = 0 }

// waiting yields the entries that have been written and not consumed.
func (c *cq) waiting() iter.Seq[*cqe] {
	return func(yield func(*cqe) bool) {
		// The toggle flips at the ring's end, so this stops within one lap.
		for at := c.next; ; at.advance() {
			if e := at.entry(); e == nil || !yield(e) {
				return
			}
		}
	}
}

// discard marks a queue pair's entries to be skipped, since the requests that
// they count are gone. Its SRQ gets its room back.
func (c *cq) discard(q *qp) {
	for e := range c.waiting() {
		if e.kind() == typeXRC || e.handle() != q.handle {
			continue
		}
		if e.kind() == typeSRQ && q.srq != nil {
			q.srq.retire()
		}
		e.discard()
	}
	c.lastQP = nil
}

func (c *cq) discardXRC(s *srq) {
	for e := range c.waiting() {
		if e.kind() == typeXRC && e.xrcSRQ() == s.id {
			e.discard()
		}
	}
}

func (c *cq) Destroy() error {
	return errors.Join(c.device.file.DestroyCQ(c.handle), c.release())
}
