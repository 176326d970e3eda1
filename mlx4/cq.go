package mlx4

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

const maxCQEntries = 1<<22 - 1

// Commands of the CQ doorbell.
const (
	armSolicited = 1 << 24
	armAny       = 2 << 24
)

// A cq is a ring that the adapter fills. Its index is its own secret: we learn of
// an entry from the owner bit. Ours is consumed, and the record tells the adapter
// of it, so that it can tell an overflow from a lap.
type cq struct {
	device     *device
	memory     mlx.Memory
	ring       cqRing
	handle     uverbs.Handle
	number     uint32
	timestamps bool

	consumed uint32
	// sequence lets the adapter ignore a request for an event that we made before
	// we had read the last one.
	sequence uint32

	// Only what completes here is listed, so a CQE cannot reach a queue whose
	// lock its poller lacks.
	qps     driver.CQTable[driver.QPNumber, qp]
	recent  *qp
	xrcSRQs driver.CQTable[driver.SRQNumber, srq]
}

func (d *device) cqShape(entries int) (mlx.Shape, error) {
	if entries < 1 || entries > maxCQEntries {
		return mlx.Shape{}, fmt.Errorf("mlx4: %w: a CQ of %d entries; the range is 1 to %d", driver.ErrInvalid, entries, maxCQEntries)
	}
	// One slot is kept for the entry that marks a resize.
	return mlx.Shape{Slots: mlx.PowerOfTwo(uint32(entries) + 1), Stride: d.cqeStride}, nil
}

// CreateCQ leaves the ring zeroed, which looks full. The kernel or the firmware
// sets the owner bits during the command.
func (d *device) CreateCQ(request driver.CQRequest) (driver.CQ, error) {
	size, err := d.cqShape(int(request.CQE))
	if err != nil {
		return nil, err
	}
	c := &cq{device: d, timestamps: request.Timestamps, sequence: 1}
	c.qps = driver.NewCQTable[driver.QPNumber](request, c.dropCompletions)
	c.xrcSRQs = driver.NewCQTable[driver.SRQNumber](request, c.dropXRCCompletions)
	if c.memory, err = d.memory.Alloc(size.Size()); err != nil {
		return nil, err
	}
	c.ring = newCQRing(size, c.memory.Rings)

	create := d.file.CreateCQ
	if request.Timestamps {
		create = d.file.CreateTimestampedCQ
	}
	var response numberResponse
	request.CQE = size.Slots - 1
	created, err := create(request.CreateCQRequest, ringPrivate(c.memory, &response))
	if err != nil {
		return nil, errors.Join(err, d.memory.Free(c.memory))
	}
	c.handle, c.number = created.CQHandle, response.Number
	return c, nil
}

func (c *cq) Handle() uverbs.Handle { return c.handle }
func (c *cq) Entries() int          { return int(c.ring.Slots - 1) }

// Arm gives the adapter our index, and so gets an event at once if there are
// entries that we have not seen.
func (c *cq) Arm(solicitedOnly bool) error {
	command := c.sequence%4<<28 | armAny
	if solicitedOnly {
		command = c.sequence%4<<28 | armSolicited
	}
	index := c.consumed & mask24
	// The adapter falls back on the record if it has to drop the doorbell.
	c.memory.Record[mlx.LastArm].Publish(command | index)
	c.device.doorbells.Store64(cqDoorbell, uint64(mlx.Big64(uint64(command|c.number)<<32|uint64(index))))
	return nil
}

func (c *cq) EventRead() { c.sequence++ }

// consume gives the adapter back the slots before end, after our use of them.
func (c *cq) consume(end uint32) {
	c.consumed = end
	c.memory.Record[mlx.Consumed].Publish(end & mask24)
}

func (c *cq) clean(drop func(*cqe) bool) {
	c.consume(c.consumed + mlx.Clean(&c.ring, c.consumed, drop))
}

func (c *cq) Resize(entries int) error {
	d := c.device
	size, err := d.cqShape(entries)
	if err != nil || size == c.ring.Shape {
		return err
	}
	if pending := mlx.Pending(&c.ring, c.consumed); pending >= size.Slots {
		return fmt.Errorf("mlx4: %w: a CQ of %d entries cannot keep the %d that are pending", driver.ErrInvalid, entries, pending)
	}
	spare, err := d.memory.AllocRings(size.Size())
	if err != nil {
		return err
	}
	request := resizeCQRequest{Ring: uverbs.Address(spare.Rings)}
	if _, err = d.file.ResizeCQ(c.handle, size.Slots-1, uverbs.Private{Request: uverbs.Bytes(&request)}); err == nil {
		old := c.ring
		c.ring, c.memory.Rings, spare.Rings = newCQRing(size, spare.Rings), spare.Rings, c.memory.Rings
		err = c.takeOver(&old)
	}
	return errors.Join(err, d.memory.Free(spare))
}

func (c *cq) takeOver(old *cqRing) error {
	if !mlx.TakeOver(old, &c.ring, c.consumed, func(entry *cqe) bool { return entry.Kind.opcode() == opResized }) {
		return fmt.Errorf("mlx4: %w: no entry marks the end of a resized CQ's old ring", driver.ErrBadCompletion)
	}
	c.consume(c.consumed + 1)
	return nil
}

func (c *cq) dropCompletions(q *qp) {
	c.clean(func(entry *cqe) bool {
		if entry.qp() != q.number || entry.isXRCReceive() {
			return false
		}
		if q.srq != nil && !entry.Kind.isSend() {
			q.srq.Retire(entry.Index.Value())
		}
		return true
	})
	c.recent = nil
}

func (c *cq) dropXRCCompletions(s *srq) {
	c.clean(func(entry *cqe) bool { return entry.isXRCReceive() && entry.xrcSRQ() == s.number })
}

func (c *cq) Destroy() error {
	return errors.Join(c.device.file.DestroyCQ(c.handle), c.device.memory.Free(c.memory))
}
