package mthca

import (
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// What a CQ waits for.
type trigger uint32

const (
	unarmed trigger = iota
	onSolicited
	onAny
)

type cq struct {
	context *context
	spec    emulator.CQSpec
	pd, key uint32
	ring    slots

	produced uint32
	trigger  trigger

	// Tavor counts what software says that it has consumed.
	consumed uint32

	// A mem-free adapter has records instead.
	consumer, arm record
	// urgent is what produced was after the last solicited or failed entry.
	urgent uint32
	// Software numbers its requests for an event. One with the number of the last
	// that was answered was made before it read the answer, and is ignored.
	sequence, answered uint32
}

func (x *context) CreateCQ(spec emulator.CQSpec, private uverbs.Private) (_ emulator.CQ, err error) {
	request, err := emulator.DriverRequest(private, 32, 32)
	if err != nil {
		return nil, err
	}
	c := &cq{context: x, spec: spec, key: host.Uint32(request), pd: host.Uint32(request[4:])}
	if c.ring, err = c.holdRing(c.key, spec.Entries); err != nil {
		return nil, err
	}
	if c.consumer, err = x.pinRecord(spec.Memory, request[16:], request[28:], consumerRecord, spec.Number); err != nil {
		return nil, err
	}
	if c.arm, err = x.pinRecord(spec.Memory, request[8:], request[24:], armRecord, spec.Number); err != nil {
		return nil, err
	}
	if err := respond(private, spec.Number); err != nil {
		return nil, err
	}
	x.cqs[spec.Number] = c
	return c, nil
}

func (c *cq) holdRing(key, entries uint32) (ring slots, err error) {
	ring = slots{count: ceilPowerOfTwo(entries + 1), size: cqeSize}
	ring.region, err = c.spec.Regions.Hold(c.pd, key, int(ring.end()), true)
	return ring, err
}

func (c *cq) Entries() uint32 { return c.ring.count - 1 }

func (c *cq) pending() uint32 {
	if c.context.memFree {
		return c.produced - c.consumer.count()
	}
	return c.produced - c.consumed
}

// Write finds the ring full by the count, and also if software has kept the entry.
func (c *cq) Write(completion emulator.Completion) bool {
	q := c.context.qps[completion.QP]
	if q.alreadyReported(completion) {
		return true
	}
	slot := c.ring.at(c.produced)
	if c.pending() >= c.Entries() || load(slot[lastWord:])&ownedByAdapter == 0 {
		return false
	}
	entry := q.entryFor(completion)
	copy(slot, entry[:lastWord])
	publish(slot[lastWord:], card.Uint32(entry[lastWord:]))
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

func (c *cq) doorbell(command, argument uint32) {
	const consume, armAny, armSolicited, noIndex = 1, 2, 3, 0xffffffff
	switch {
	case c.context.memFree:
		c.armMemFree(command>>4, trigger(command&0xf), argument)
	case command == consume:
		c.consumed += argument + 1
	case command == armAny && argument == noIndex:
		c.trigger = onAny
	case command == armSolicited && argument == noIndex:
		c.trigger = max(c.trigger, onSolicited)
	}
}

// armMemFree takes an entry beyond the index that it is given to be new.
func (c *cq) armMemFree(sequence uint32, wanted trigger, consumed uint32) {
	if load(c.arm.bytes) != consumed || load(c.arm.bytes[4:]) != c.arm.label|sequence<<3|uint32(wanted) ||
		sequence > 3 || sequence == c.answered || wanted != onAny && wanted != onSolicited {
		return
	}
	c.sequence, c.trigger = sequence, max(c.trigger, wanted)
	unseen := c.produced - consumed
	if unseen > 0 && c.trigger == onAny || c.urgent != 0 && c.produced-c.urgent < unseen {
		c.notify()
	}
}

func (c *cq) notify() {
	c.trigger, c.answered = unarmed, c.sequence
	c.spec.Notify()
}

// Resize carries on in the new ring. Moving what is pending is left to software.
func (c *cq) Resize(entries uint32, private uverbs.Private) error {
	count, pending := ceilPowerOfTwo(entries+1), c.pending()
	request, err := emulator.DriverRequest(private, 8, 8)
	switch {
	case count == c.ring.count:
		return nil
	case err != nil:
		return err
	case pending >= count:
		return syscall.EINVAL
	}
	key := host.Uint32(request)
	ring, err := c.holdRing(key, entries)
	if err != nil {
		return err
	}
	if !c.context.memFree {
		c.produced %= c.ring.count // a Tavor has kept no more of its index
		c.consumed = c.produced - pending
	}
	c.spec.Regions.Release(c.key)
	c.ring, c.key = ring, key
	return nil
}

func (c *cq) Destroy() { delete(c.context.cqs, c.spec.Number) }
