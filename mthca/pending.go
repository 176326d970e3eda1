package mthca

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// The entries that have been written and not consumed are ours to rearrange. The
// adapter may meanwhile add more, beyond them.

// pending counts those entries, and makes them safe to read.
func (c *cq) pending() (count uint32) {
	for int(count) < c.Entries() && c.ring.at(c.consumed+count).written() {
		count++
	}
	mmio.FromDevice()
	return count
}

// clean drops pending entries. The adapter's end of the ring cannot move, so the
// older entries slide towards it, and the gap is consumed.
func (c *cq) clean(drop func(*cqe) bool) {
	var gap uint32
	since := c.consumed
	for index := since + c.pending(); index != since; {
		index--
		if entry := c.ring.at(index); drop(entry) {
			gap++
		} else if gap > 0 {
			*c.ring.at(index + gap) = *entry
		}
	}
	for range gap {
		c.consumeOne()
	}
	c.report(since)
}

// Resize has the adapter go on at its own index in a new ring.
func (c *cq) Resize(entries int) error {
	d := c.device
	slots, err := cqSlots(entries)
	if err != nil || int(slots) == len(c.ring) {
		return err
	}
	if pending := c.pending(); pending >= slots {
		return fmt.Errorf("mthca: %w: a CQ of %d entries cannot keep the %d that are pending", driver.ErrInvalid, entries, pending)
	}
	memory, err := d.newRegion(d.cqPD.Handle, int(slots)*cqeSize, forCompletions)
	if err != nil {
		return err
	}
	ring := newCQRing(memory.memory, slots)
	if _, err := d.file.ResizeCQ(c.handle, slots-1, uverbs.Private{Request: uverbs.Bytes(&resizeCQRequest{Key: memory.key})}); err != nil {
		return errors.Join(err, d.free(memory))
	}
	c.moveTo(ring)
	memory, c.memory.region = c.memory.region, memory
	return d.free(memory)
}

// moveTo puts the pending entries just before those that the adapter is adding to
// the new ring.
func (c *cq) moveTo(ring cqRing) {
	pending := min(c.pending(), uint32(len(ring)-1))
	if !c.device.memFree && len(ring) > len(c.ring) {
		// Tavor's index has no more bits than the old ring needed.
		c.consumed = (c.consumed+pending)%uint32(len(c.ring)) - pending
	}
	for i := range pending {
		*ring.at(c.consumed + i) = *c.ring.at(c.consumed + i)
	}
	c.ring = ring
}
