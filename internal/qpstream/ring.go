package qpstream

import "github.com/rdmaconn/rdmaconn/verbs"

// A ring holds written bytes, at their positions, until they are acknowledged.
// It starts its region, and its size is a power of two.
type ring struct {
	region Memory
	bytes  []byte
}

func (r ring) offset(at position) int { return int(at & position(len(r.bytes)-1)) }

// run returns up to length bytes from a position, stopping at the ring's end.
func (r ring) run(at position, length int) []byte {
	rest := r.bytes[r.offset(at):]
	return rest[:min(length, len(rest))]
}

func (r ring) segment(at position, length int) verbs.Segment {
	return r.region.Segment(r.offset(at), length)
}

// chunk is the most that one request takes, so that the device can send one
// half of the ring while Write fills the other.
func (r ring) chunk() int { return len(r.bytes) / 2 }

// The rest is how a sendHalf changes rings.

func (h *sendHalf) ringStrained(coming int) bool {
	return h.tuner.strained(min(coming, maxPressure) + h.staged())
}

func (h *sendHalf) growRing(coming int) {
	if h.ringStrained(coming) {
		h.tuner.grow(min(coming, maxPressure))
	}
}

// shrink reports whether the base ring is in use. If the unconfirmed bytes do
// not fit there yet, it hurries them on.
func (h *sendHalf) shrink() bool {
	switch {
	case h.tuner.region == nil:
	case h.held() <= len(h.baseRing.bytes):
		h.moveRing(grown{})
	default:
		h.shrinking = true
		h.hurry()
	}
	return h.tuner.region == nil
}

// moveRing leaves the old ring to the requests in flight, and to whoever has reserved it.
func (h *sendHalf) moveRing(to grown) {
	h.tuner.replace(to, h.posted)
	h.reserved, h.shrinking = nil, false
	// That frees the old ring, and gives a smaller one a completion to wait for.
	h.confirmUpTo = h.written

	old := h.ring
	if h.ring = h.baseRing; to.region != nil {
		h.ring = ring{to.region, to.region.Bytes()[:to.size]}
	}
	for at := min(h.posted, h.taken); at < h.written; {
		needed := old.run(at, int(h.written-at))
		at += position(copy(h.ring.run(at, len(needed)), needed))
	}
}

// appendFrom appends the written bytes from a position on, which must still be in the ring.
func (h *sendHalf) appendFrom(to []byte, from position) []byte {
	for from < h.written {
		run := h.ring.run(from, int(h.written-from))
		to, from = append(to, run...), from+position(len(run))
	}
	return to
}

func (h *sendHalf) freeRetired() {
	h.tuner.freeRetired(func(r retired) bool { return h.queue.confirmed.Position < r.until })
}
