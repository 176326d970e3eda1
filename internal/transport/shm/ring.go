package shm

import (
	"errors"
	"math/bits"
)

var (
	errScribbled = errors.New("the peer has damaged the shared segment")
	errOverrun   = errors.New("the peer takes fewer messages than it has promised")
)

// A cursor counts the messages of one direction, and wraps. Each end keeps its
// own out of the peer's reach.
type cursor uint32

func powerOfTwo(atLeast int) int { return 1 << bits.Len(uint(atLeast-1)) }

// fit sets the lap from the depth of the owner's receive queue.
func (in *inbox) fit(depth int) { in.lap = cursor(min(powerOfTwo(depth), maxCells)) }

func (in *inbox) cell(c cursor) *cell { return &in.cells[c&(in.lap-1)] }

// A cell's stamp goes from the start of the cursor's lap to its end.
func (in *inbox) emptyStamp(c cursor) uint32 { return uint32(c &^ (in.lap - 1)) }
func (in *inbox) fullStamp(c cursor) uint32  { return in.emptyStamp(c) + uint32(in.lap) }

// A producer fills the peer's cells.
type producer struct {
	inbox
	next cursor
	// taken is the peer's count, as of the last time that the ring looked full.
	taken cursor
}

// put publishes a message whose payload fits a cell.
func (p *producer) put(h header, payload []byte) error {
	if p.next-p.taken == p.lap {
		taken := cursor(p.mailbox.taken.Load())
		switch waiting := p.next - taken; {
		case waiting > p.lap:
			return errScribbled
		case waiting == p.lap:
			return errOverrun
		}
		p.taken = taken
	}
	c := p.cell(p.next)
	copy(c.payload[:], payload)
	c.header = h
	// Besides publishing, this orders the message before our look at attentive and
	// closed. The owner changes those before its last look at the ring, so one of
	// the two ends sees the other's store.
	c.stamp.Store(p.fullStamp(p.next))
	p.next++
	return nil
}

// A consumer empties our own cells.
type consumer struct {
	inbox
	next cursor
}

// stirred reports whether take has anything to say.
func (c *consumer) stirred() bool { return c.cell(c.next).stamp.Load() != c.emptyStamp(c.next) }

// take removes the message from a stirred ring, and copies any payload to slot.
func (c *consumer) take(slot []byte) (header, error) {
	from := c.cell(c.next)
	if from.stamp.Load() != c.fullStamp(c.next) {
		return header{}, errScribbled
	}
	h := from.header
	switch {
	case h.kind == kindSend && h.length <= uint32(min(len(slot), maxPayload)):
		copy(slot, from.payload[:h.length])
	case h.kind != kindWrite || h.length > arenaSize:
		return header{}, errScribbled
	}
	c.next++
	return h, nil
}

// release lets the producer use the cells again.
func (c *consumer) release() { c.taken.Store(uint32(c.next)) }
