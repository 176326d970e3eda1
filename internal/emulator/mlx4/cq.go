package mlx4

import (
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// What a CQ waits for. The values are those of its doorbell.
type trigger uint32

const (
	unarmed     trigger = 0
	onSolicited trigger = 1
	onAny       trigger = 2
)

type cq struct {
	context *context
	spec    emulator.CQSpec
	ring    slots
	record  []byte // the consumer's index, then a copy of the last doorbell

	produced uint32
	// urgent is what produced was after the last solicited or failed entry.
	urgent uint32

	trigger trigger
	// Software numbers its requests for an event. One with the number of the
	// last that was answered was made before it read the answer, and is ignored.
	sequence, answered uint32
}

func (x *context) CreateCQ(spec emulator.CQSpec, private uverbs.Private) (_ emulator.CQ, err error) {
	request, err := emulator.DriverRequest(private, 16, 16)
	if err != nil {
		return nil, err
	}
	c := &cq{context: x, spec: spec}
	if c.ring, err = c.pinEmptyRing(spec.Entries, request, 0); err != nil {
		return nil, err
	}
	if c.record, err = pinRecord(spec.Memory, request, 8); err != nil {
		return nil, err
	}
	if err := respondNumber(private, spec.Number); err != nil {
		return nil, err
	}
	x.cqs[spec.Number] = c
	return c, nil
}

// pinEmptyRing makes a lap of entries, from an index on, look not yet written.
func (c *cq) pinEmptyRing(entries uint32, request []byte, first uint32) (ring slots, err error) {
	ring.size = c.context.cqeSize
	if ring.memory, err = pinRing(c.spec.Memory, request, int(ceilPowerOfTwo(entries+1))*ring.size); err != nil {
		return slots{}, err
	}
	for i := range ring.memory {
		ring.memory[i] = 0xcc
	}
	for i := range ring.count() {
		if ring.lap(first+i) == 1 {
			ring.at(first + i)[ring.size-1] &^= cqeOwner
		}
	}
	return ring, nil
}

func (c *cq) Entries() uint32 { return c.ring.count() - 1 }

// since counts the entries from a 24-bit index on.
func (c *cq) since(index uint32) uint32 { return (c.produced - index) & mask24 }

func (c *cq) Write(completion emulator.Completion) bool {
	if c.since(load(c.record)) >= c.Entries() {
		return false
	}
	WriteCQE(c.ring.memory, c.ring.size, c.produced, completion)
	c.produced++
	urgent := completion.Status != driver.Success || completion.Receive && completion.Solicited
	if urgent {
		c.urgent = c.produced
	}
	if c.trigger == onAny || c.trigger == onSolicited && urgent {
		c.notify()
	}
	return true
}

// arm takes a doorbell. An entry beyond the index that it gives counts as new,
// which closes the gap between a poll and the doorbell.
func (c *cq) arm(command, consumed uint32) {
	sequence, wanted := command>>28, trigger(command>>24&0xf)
	if load(c.record[4:]) != command|consumed || sequence > 3 || sequence == c.answered ||
		wanted != onAny && wanted != onSolicited {
		return
	}
	c.sequence, c.trigger = sequence, max(c.trigger, wanted)
	unseen := c.since(consumed)
	if unseen > 0 && c.trigger == onAny || c.produced-c.urgent < unseen && c.urgent != 0 {
		c.notify()
	}
}

func (c *cq) notify() {
	c.trigger, c.answered = unarmed, c.sequence
	c.spec.Notify()
}

// Resize ends the old ring with a marker, in the slot that Write keeps free, and
// carries on in the new one. Moving what is pending is left to software.
func (c *cq) Resize(entries uint32, private uverbs.Private) error {
	count, pending := ceilPowerOfTwo(entries+1), c.since(load(c.record))
	if count == c.ring.count() {
		return nil
	}
	if pending >= count {
		return syscall.EINVAL
	}
	request, err := emulator.DriverRequest(private, 8, 8)
	if err != nil {
		return err
	}
	ring, err := c.pinEmptyRing(entries, request, c.produced+1-pending)
	if err != nil {
		return err
	}
	publishCQE(c.ring, c.produced, [cqeSize]byte{cqeSize - 1: opcodeResize})
	c.produced++
	c.spec.Memory.Unpin(c.ring.memory)
	c.ring = ring
	return nil
}

func (c *cq) Destroy() { delete(c.context.cqs, c.spec.Number) }
