package shm

import "errors"

var (
	errScribbled = errors.New("the peer has damaged the shared segment")
	errOverrun   = errors.New("the peer takes fewer messages than it has promised")
)

// A cursor counts the messages of one direction, and wraps. Each end keeps its
// own out of the peer's reach.
type cursor uint32

func (c cursor) cell(m *mailbox) *cell { return &m.cells[c%cellCount] }

// A cell's stamp goes from the start of the cursor's lap to its end.
func (c cursor) emptyStamp() uint32 { return uint32(c - c%cellCount) }
func (c cursor) fullStamp() uint32  { return c.emptyStamp() + cellCount }

// A producer fills the peer's cells.
type producer struct {
	inbox
	next cursor
	// taken is the peer's count, as of the last time that the ring looked full.
	taken cursor
}

// put publishes a message whose payload fits a cell.
func (p *producer) put(h header, payload []byte) error {
	if p.next-p.taken == cellCount {
		taken := cursor(p.mailbox.taken.Load())
		switch waiting := p.next - taken; {
		case waiting > cellCount:
			return errScribbled
		case waiting == cellCount:
			return errOverrun
		}
		p.taken = taken
	}
	c := p.next.cell(p.mailbox)
	copy(c.payload[:], payload)
	c.header = h
	// Besides publishing, this orders the message before our look at attentive and
	// closed. The owner changes those before its last look at the ring, so one of
	// the two ends sees the other's store.
	c.stamp.Store(p.next.fullStamp())
	p.next++
	return nil
}

// A consumer empties our own cells.
type consumer struct {
	inbox
	next cursor
}

// stirred reports whether take has anything to say.
func (c *consumer) stirred() bool { return c.next.cell(c.mailbox).stamp.Load() != c.next.emptyStamp() }

// take removes the message from a stirred ring, and copies any payload to slot.
func (c *consumer) take(slot []byte) (header, error) {
	from := c.next.cell(c.mailbox)
	if from.stamp.Load() != c.next.fullStamp() {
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
