package mthca

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

const maxCQEntries = 1 << 17

// The records of a CQ.
const consumedRecord, armRecord = 0, 1

// Commands of the CQ doorbell, in its first byte.
const (
	tavorConsume      = 1
	tavorArm          = 2
	tavorArmSolicited = 3

	memFreeArmSolicited = 1
	memFreeArm          = 2
)

// A cq is a ring that the adapter fills. Each entry's owner bit goes back and forth:
// the adapter clears it, and we set it again. We also tell the adapter how many
// entries we have consumed.
type cq struct {
	device *device
	memory queueMemory
	ring   cqRing
	handle uverbs.Handle
	number uint32

	consumed uint32
	// sequence lets a mem-free adapter ignore a request for an event that we made
	// before we had read the last one.
	sequence uint32

	// Only what completes here is listed, so a CQE cannot reach a queue whose
	// lock its poller lacks.
	qps    driver.CQTable[driver.QPNumber, qp]
	recent *qp
}

// cqSlots leaves one slot empty, which is how the adapter tells full from empty.
func cqSlots(entries int) (uint32, error) {
	if entries < 1 || entries > maxCQEntries {
		return 0, fmt.Errorf("mthca: %w: a CQ of %d entries; the range is 1 to %d", driver.ErrInvalid, entries, maxCQEntries)
	}
	return mlx.PowerOfTwo(uint32(entries) + 1), nil
}

func (d *device) CreateCQ(request driver.CQRequest) (driver.CQ, error) {
	if request.Timestamps {
		return nil, notOffered("timestamps")
	}
	slots, err := cqSlots(int(request.CQE))
	if err != nil {
		return nil, err
	}
	c := &cq{device: d, sequence: 1}
	c.qps = driver.NewCQTable[driver.QPNumber](request, c.dropCompletions)
	if c.memory, err = d.newQueueMemory(d.cqPD.Handle, int(slots)*cqeSize, forCompletions, recordConsumed, recordArm); err != nil {
		return nil, err
	}
	c.ring = newCQRing(c.memory.memory, slots)

	var response numberResponse
	consumed, arm := c.memory.records[consumedRecord], c.memory.records[armRecord]
	private := createCQRequest{
		Key: c.memory.key, PD: d.cqPD.Number,
		ArmPage: arm.page, ArmIndex: arm.index, ConsumedPage: consumed.page, ConsumedIndex: consumed.index,
	}
	request.CQE = slots - 1
	created, err := d.file.CreateCQ(request.CreateCQRequest, uverbs.Private{Request: uverbs.Bytes(&private), Response: uverbs.Bytes(&response)})
	if err != nil {
		return nil, errors.Join(err, d.freeQueue(c.memory))
	}
	c.handle, c.number = created.CQHandle, response.Number
	c.memory.label(c.number)
	return c, nil
}

func (c *cq) Handle() uverbs.Handle { return c.handle }
func (c *cq) Entries() int          { return len(c.ring) - 1 }

func (c *cq) Arm(solicitedOnly bool) error {
	if c.device.memFree {
		c.armMemFree(solicitedOnly)
		return nil
	}
	command := uint32(tavorArm)
	if solicitedOnly {
		command = tavorArmSolicited
	}
	const noIndex = 1<<32 - 1 // it knows what we have consumed
	c.device.ring(cqDoorbell, command<<24|c.number, noIndex)
	return nil
}

// armMemFree gives the adapter our index, and so gets an event at once if there
// are entries that we have not seen.
func (c *cq) armMemFree(solicitedOnly bool) {
	command, sequence := uint32(memFreeArm), c.sequence%4
	if solicitedOnly {
		command = memFreeArmSolicited
	}
	arm := c.memory.records[armRecord]
	arm.publishBoth(c.consumed, arm.labelFor(c.number)|sequence<<3|command)
	c.device.ring(cqDoorbell, sequence<<28|command<<24|c.number, c.consumed)
}

func (c *cq) EventRead() { c.sequence++ }

// consumeOne gives the oldest entry back. The adapter learns of it from report.
func (c *cq) consumeOne() {
	c.ring.at(c.consumed).giveBack()
	c.consumed++
}

// report tells the adapter what has been consumed since an index.
func (c *cq) report(since uint32) {
	switch {
	case since == c.consumed:
	case c.device.memFree:
		c.memory.records[consumedRecord].count.Publish(c.consumed)
	default:
		c.device.ring(cqDoorbell, tavorConsume<<24|c.number, c.consumed-since-1)
	}
}

func (c *cq) dropCompletions(q *qp) {
	c.clean(func(entry *cqe) bool {
		if entry.qp() != q.number {
			return false
		}
		if q.srq != nil && !entry.isSend() {
			q.srq.retire(entry.WQE.Value())
		}
		return true
	})
	c.recent = nil
}

func (c *cq) Destroy() error {
	return errors.Join(c.device.file.DestroyCQ(c.handle), c.device.freeQueue(c.memory))
}
