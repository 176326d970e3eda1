package mlx4

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/driver"
	"github.com/rdmaconn/rdmaconn/internal/mmio"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

// The entries that have been written and not consumed are ours to rearrange. The
// adapter may meanwhile add more, beyond them.

// pending counts those entries, from an index on, and makes them safe to read.
func (r *cqRing) pending(first uint32) (count uint32) {
	for count < r.slots && r.written(r.entry(first+count), first+count) {
		count++
	}
	mmio.FromDevice()
	return count
}

// put copies an entry to an index, with the owner bit that belongs there.
func (r *cqRing) put(index uint32, entry cqe) {
	entry.Kind &^= cqeOddLap
	if r.oddLap(index) {
		entry.Kind |= cqeOddLap
	}
	*r.entry(index) = entry
}

// clean drops pending entries. The adapter's end of the ring cannot move, so the
// older entries slide towards it, and the gap is consumed.
func (c *cq) clean(drop func(*cqe) bool) {
	var gap uint32
	for index := c.consumed + c.ring.pending(c.consumed); index != c.consumed; {
		index--
		if entry := c.ring.entry(index); drop(entry) {
			gap++
		} else if gap > 0 {
			c.ring.put(index+gap, *entry)
		}
	}
	if gap > 0 {
		c.consume(c.consumed + gap)
	}
}

// Resize has the adapter end the old ring with a marker, and go on at the next
// index in a new one.
func (c *cq) Resize(entries int) error {
	d := c.device
	size, err := d.cqShape(entries)
	if err != nil || size == c.ring.shape {
		return err
	}
	if pending := c.ring.pending(c.consumed); pending >= size.slots {
		return fmt.Errorf("mlx4: %w: a CQ of %d entries cannot keep the %d that are pending", driver.ErrInvalid, entries, pending)
	}
	memory, err := d.allocRings(size.size())
	if err != nil {
		return err
	}
	request := resizeCQRequest{Ring: uverbs.Address(memory)}
	if _, err := d.file.ResizeCQ(c.handle, size.slots-1, uverbs.Private{Request: uverbs.Bytes(&request)}); err != nil {
		return errors.Join(err, d.kernel.Free(memory))
	}
	old := c.ring
	c.ring, c.memory.rings = newCQRing(size, memory), memory
	return errors.Join(c.takeOver(&old), d.kernel.Free(old.memory))
}

// takeOver moves the entries before the marker up by one, over its index, so that
// they join those that the adapter is adding to the new ring.
func (c *cq) takeOver(old *cqRing) error {
	for count := range min(old.pending(c.consumed), c.ring.slots) {
		index := c.consumed + count
		entry := old.entry(index)
		if entry.Kind.opcode() == opResized {
			c.consume(c.consumed + 1)
			return nil
		}
		c.ring.put(index+1, *entry)
	}
	return fmt.Errorf("mlx4: %w: no entry marks the end of a resized CQ's old ring", driver.ErrBadCompletion)
}
