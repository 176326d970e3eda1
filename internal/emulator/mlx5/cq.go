package mlx5

import (
	"os"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// What a CQ waits for, from the least to the most.
type trigger uint8

const (
	unarmed trigger = iota
	onSolicited
	onAny
)

// A cq leaves a new ring as it finds it: marking its entries is up to software.
type cq struct {
	context *context
	spec    emulator.CQSpec
	ring    slots
	record  []byte // the consumer's index, then a copy of the last doorbell

	produced uint32
	// calm counts the entries since the last solicited or failed one.
	calm uint32

	trigger trigger
	// Software numbers its requests for an event. One with the number of the
	// last that was answered was made before it read the answer, and is ignored.
	sequence, answered uint32
}

func (x *context) CreateCQ(spec emulator.CQSpec, private uverbs.Private) (_ emulator.CQ, err error) {
	const knownFlags = 7
	request, err := emulator.DriverRequest(private, 22, 32)
	if err != nil {
		return nil, err
	}
	compressed, flags := request[20] == 1, host.Uint16(request[22:])
	switch {
	case flags&^knownFlags != 0 || !blank(request[26:32]):
		return nil, syscall.EINVAL
	case compressed || flags != 0:
		return nil, syscall.EOPNOTSUPP
	case len(x.all) == 0:
		return nil, syscall.EINVAL
	}
	c := &cq{context: x, spec: spec, calm: mask24, answered: 3}
	if c.ring, err = c.pinRing(spec.Entries, host.Uint32(request[16:]), request); err != nil {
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

func (c *cq) pinRing(entries, entrySize uint32, request []byte) (ring slots, err error) {
	if entries >= maxCQSlots || entrySize != cqeSize && entrySize != 2*cqeSize {
		return ring, syscall.EINVAL
	}
	ring.size = int(entrySize)
	ring.memory, err = pinRing(c.spec.Memory, request, int(ceilPowerOfTwo(entries+1))*ring.size, os.Getpagesize())
	return ring, err
}

func (c *cq) Entries() uint32 { return c.ring.count() - 1 }

// since counts the entries from a 24-bit index on.
func (c *cq) since(index uint32) uint32 { return (c.produced - index) & mask24 }

func (c *cq) Write(completion emulator.Completion) bool {
	if c.since(load(c.record)) >= c.Entries() {
		return false
	}
	if q := c.context.qps[completion.QP]; q != nil && !completion.Receive {
		q.reported = uint16(completion.Tag.ID)
	}
	c.add(encodeCQE(completion, c.context.cqeVersion, c.produced))
	urgent := completion.Status != driver.Success || completion.Receive && completion.Solicited
	if urgent {
		c.calm = 0
	}
	if c.trigger == onAny || c.trigger == onSolicited && urgent {
		c.notify()
	}
	return true
}

func (c *cq) add(entry [cqeSize]byte) {
	publishCQE(c.ring, c.produced, entry)
	c.produced++
	c.calm = min(c.calm+1, mask24)
}

// arm takes a doorbell. An entry beyond the index that it gives counts as new,
// which closes the gap between a poll and the doorbell.
func (c *cq) arm(command uint32) {
	sequence, solicitedOnly := command>>28, command>>24&0xf
	if load(c.record[4:]) != command || sequence > 3 || sequence == c.answered || solicitedOnly > 1 {
		return
	}
	c.sequence, c.trigger = sequence, max(c.trigger, onAny-trigger(solicitedOnly))
	if unseen := c.since(command); unseen > 0 && c.trigger == onAny || c.calm < unseen {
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
	count := ceilPowerOfTwo(entries + 1)
	request, err := emulator.DriverRequest(private, 16, 16)
	switch {
	case count == c.ring.count():
		return nil
	case err != nil:
		return err
	case !blank(request[10:16]) || c.since(load(c.record)) >= count:
		return syscall.EINVAL
	}
	ring, err := c.pinRing(entries, uint32(host.Uint16(request[8:])), request)
	if err != nil {
		return err
	}
	c.add([cqeSize]byte{cqeSize - 1: kindResized})
	c.spec.Memory.Unpin(c.ring.memory)
	c.ring = ring
	return nil
}

func (c *cq) Destroy() { delete(c.context.cqs, c.spec.Number) }
