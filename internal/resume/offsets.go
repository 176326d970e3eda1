package resume

import (
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// An offset counts the bytes that a trunk has been handed. A position counts those that it has
// written, and so also the frames that the peer's device has placed and its trunk never saw.
type offset uint64

// offsets turns the one into the other, for the direction to the peer.
type offsets struct {
	// skipped is the length of the placed frames that the peer is known to have.
	skipped socket.Position
	// placed has the later ones, the oldest first, from first on.
	placed []span
	first  int
	// pending is their length.
	pending socket.Position
	// spilled is the end of the bytes that have gone over the control connection as well.
	spilled socket.Position
}

type span struct{ from, to socket.Position }

// place notes a frame. Taken is how far the peer's library has confirmed.
func (o *offsets) place(frame span, taken socket.Position) {
	if o.settle(taken); o.first > len(o.placed)/2 {
		o.placed, o.first = slices.Delete(o.placed, 0, o.first), 0
	}
	o.placed, o.pending = append(o.placed, frame), o.pending+frame.to-frame.from
}

func (o *offsets) settle(taken socket.Position) {
	for ; o.first < len(o.placed) && o.placed[o.first].to <= taken; o.first++ {
		length := o.placed[o.first].to - o.placed[o.first].from
		o.skipped, o.pending = o.skipped+length, o.pending-length
	}
}

// placedBeyond reports whether a placed frame ends after a position that is not before Taken.
func (o *offsets) placedBeyond(at socket.Position) bool {
	return len(o.placed) > 0 && o.placed[len(o.placed)-1].to > at
}

// of returns the offset of a byte that comes after all placed frames.
func (o *offsets) of(at socket.Position) offset { return offset(at - o.skipped - o.pending) }

// resumeAt returns where to go on for a peer that has received so much, if the QP had posted
// and the peer had confirmed so far. Only a later byte proves that a frame was placed. The
// others are sent again as they are, and then count in the offsets.
func (o *offsets) resumeAt(received offset, taken, posted socket.Position) (socket.Position, error) {
	o.settle(taken)
	if most := o.of(max(posted, o.spilled)); received > most {
		return 0, violation("it resumed at offset %d, though only %d bytes were sent", received, most)
	}
	at := socket.Position(received) + o.skipped
	for _, frame := range o.placed[o.first:] {
		if frame.from < at {
			at += frame.to - frame.from
		}
	}
	if at < taken {
		return 0, violation("it resumed at offset %d, which is %d bytes before what it had confirmed", received, taken-at)
	}
	*o = offsets{skipped: at - socket.Position(received)}
	return at, nil
}
