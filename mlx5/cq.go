package mlx5

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// maxCQEntries keeps our 24-bit index sound. The kernel knows the adapter's limit.
const maxCQEntries = 1<<23 - 1

// armSolicited in a CQ's doorbell narrows it to solicited and failed entries.
const armSolicited = 1 << 24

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
	qps    driver.CQTable[driver.QPNumber, qp]
	recent *qp
	usual  usualEntry
}

func (d *device) cqShape(entries int) (mlx.Shape, error) {
	if entries < 1 || entries > maxCQEntries {
		return mlx.Shape{}, fmt.Errorf("mlx5: %w: a CQ of %d entries; the range is 1 to %d", driver.ErrInvalid, entries, maxCQEntries)
	}
	// One slot is kept for the entry that marks a resize.
	return mlx.Shape{Slots: mlx.PowerOfTwo(uint32(entries) + 1), Stride: d.cqeStride}, nil
}

func (d *device) CreateCQ(request driver.CQRequest) (driver.CQ, error) {
	shape, err := d.cqShape(int(request.CQE))
	if err != nil {
		return nil, err
	}
	c := &cq{device: d, timestamps: request.Timestamps}
	c.qps = driver.NewCQTable[driver.QPNumber](request, c.dropCompletions)
	if c.memory, err = d.memory.Alloc(shape.Size()); err != nil {
		return nil, err
	}
	c.ring = newCQRing(shape.In(c.memory.Rings))

	create := d.file.CreateCQ
	if request.Timestamps {
		// Every entry has one. Asking keeps the kernel from choosing the wall clock.
		create = d.file.CreateTimestampedCQ
	}
	private := createCQRequest{Ring: uverbs.Address(c.memory.Rings), Record: c.memory.RecordAddress(), CQESize: shape.Stride}
	var response numberResponse
	request.CQE = shape.Slots - 1
	created, err := create(request.CreateCQRequest, uverbs.Private{Request: uverbs.Bytes(&private), Response: uverbs.Bytes(&response)})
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
	command := c.sequence%4<<28 | c.consumed&mask24
	if solicitedOnly {
		command |= armSolicited
	}
	// The adapter falls back on the record if it has to drop the doorbell.
	c.memory.Record[mlx.LastArm].Publish(command)
	c.device.uars.first.StoreCombined64(cqDoorbell, uint64(mlx.Big64(uint64(command)<<32|uint64(c.number))))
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
	shape, err := d.cqShape(entries)
	if err != nil || shape == c.ring.Shape {
		return err
	}
	if pending := mlx.Pending(&c.ring, c.consumed); pending >= shape.Slots {
		return fmt.Errorf("mlx5: %w: a CQ of %d entries cannot keep the %d that are pending", driver.ErrInvalid, entries, pending)
	}
	spare, err := d.memory.AllocRings(shape.Size())
	if err != nil {
		return err
	}
	old, ring := c.ring, newCQRing(shape.In(spare.Rings))
	request := resizeCQRequest{Ring: uverbs.Address(spare.Rings), CQESize: uint16(shape.Stride)}
	if _, err = d.file.ResizeCQ(c.handle, shape.Slots-1, uverbs.Private{Request: uverbs.Bytes(&request)}); err == nil {
		c.ring, c.memory.Rings, spare.Rings = ring, spare.Rings, c.memory.Rings
		err = c.takeOver(&old)
	}
	return errors.Join(err, d.memory.Free(spare))
}

func (c *cq) takeOver(old *cqRing) error {
	if !mlx.TakeOver(old, &c.ring, c.consumed, func(entry *cqe) bool { return entry.Kind.opcode() == opResized }) {
		return fmt.Errorf("mlx5: %w: no entry marks the end of a resized CQ's old ring", driver.ErrBadCompletion)
	}
	c.consume(c.consumed + 1)
	return nil
}

func (c *cq) dropCompletions(q *qp) {
	c.clean(func(entry *cqe) bool {
		if entry.qp() != q.number {
			return false
		}
		if q.srq != nil && entry.Kind.opcode().isReceive() {
			q.srq.Retire(entry.Index.Value())
		}
		return true
	})
	c.recent, c.usual = nil, usualEntry{}
}

func (c *cq) Destroy() error {
	return errors.Join(c.device.file.DestroyCQ(c.handle), c.device.memory.Free(c.memory))
}
