package siw

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

type cq struct {
	device
	handle uverbs.Handle
	ring   ring
}

func (d device) CreateCQ(request driver.CQRequest) (driver.CQ, error) {
	if request.Timestamps {
		return nil, fmt.Errorf("%w: siw has no timestamps", driver.ErrNotOffered)
	}
	var private createCQResponse
	created, err := d.kernel.CreateCQ(request.CreateCQRequest, uverbs.Private{Response: uverbs.Bytes(&private)})
	if err != nil {
		return nil, err
	}
	c := &cq{device: d, handle: created.CQHandle}
	if c.ring, err = d.mapRing(private.CQKey, private.NumCQE, completionSlotSize, notificationSize); err != nil {
		return nil, errors.Join(err, c.Destroy())
	}
	return c, nil
}

func (c *cq) Handle() uverbs.Handle { return c.handle }
func (c *cq) Entries() int          { return int(c.ring.slots) }

func (c *cq) Poll(completions []driver.Completion) (int, error) {
	for i := range completions {
		slot := c.ring.slot(c.ring.next)
		// The load comes before our reads of the slot, and the store after them.
		control := atomic.LoadUint32(controlOf(slot))
		if control&flagValid == 0 {
			return i, nil
		}
		err := decode(&completions[i], control, uverbs.View[completionSlot](slot))
		atomic.StoreUint32(controlOf(slot), 0)
		c.ring.next++
		if err != nil {
			return i, err
		}
	}
	return len(completions), nil
}

func decode(c *driver.Completion, control uint32, slot *completionSlot) error {
	status := control >> statusShift
	if int(status) >= len(statuses) {
		return fmt.Errorf("%w: siw's status %d", driver.ErrBadCompletion, status)
	}
	*c = driver.Completion{ID: driver.RequestID(slot.ID), Status: statuses[status], QP: driver.QPNumber(slot.QP), Length: slot.Bytes}
	switch op := opcode(control >> completionOpcodeShift); {
	case op == opReceive:
		c.Kind = driver.Received
	case op == opSend || op == opSendInvalidate:
		c.Kind = driver.Sent
	case op == opWrite:
		c.Kind = driver.Written
	case op == opRead:
		c.Kind = driver.Read
	case c.Status == driver.Success:
		return fmt.Errorf("%w: siw's opcode %d", driver.ErrBadCompletion, op)
	}
	return nil
}

// Arm asks for every completion, because the kernel takes no receive for a
// solicited one. An event too many does no harm.
func (c *cq) Arm(bool) error {
	after := c.ring.memory[len(c.ring.memory)-notificationSize:]
	atomic.StoreUint32(&uverbs.View[notification](after).Flags, notifyNext)
	return nil
}

func (*cq) EventRead() {}

func (c *cq) Destroy() error { return errors.Join(c.kernel.DestroyCQ(c.handle), c.unmapRing(c.ring)) }
