package qpstream

import (
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A receiveHalf is the direction from the peer: it holds bytes from their arrival until
// they are read. The socket's lock guards it. The dialect calls arrive, readers call
// read, and progress calls keepWindowOpen and update.
type receiveHalf struct {
	queue    receiveQueue
	credits  rsocket.Receiver // with the window
	overflow socket.Buffer    // older than anything in the window
	received uint64

	memory *baseMemory
	tuner  tuner
	// shrunkAt is what had been received when the window last shrank.
	shrunkAt uint64

	windowPeeked bool // a peeker has the window itself, which must not be published over
}

func (h *receiveHalf) init(memory *baseMemory, queue receiveQueue, registrar *registrar) {
	*h = receiveHalf{
		queue: queue, credits: rsocket.NewReceiver(memory.window(), memory.credits()), memory: memory,
		tuner: tuner{steps: windowSteps, access: verbs.RemoteWrite, fixed: memory.fixedWindow, registrar: registrar, moveTo: h.moveWindow},
	}
}

func (h *receiveHalf) unread() int { return h.overflow.Len() + h.credits.Unread() }

// arrive takes in a data message.
func (h *receiveHalf) arrive(m message) error {
	place, err := h.credits.Arrive(m.Message, m.length)
	if err != nil {
		return err
	}
	// A SEND takes up its place in the window, so that its receive is free at once.
	copy(place, m.payload)
	h.received += uint64(m.length)
	return nil
}

func (h *receiveHalf) read(p []byte) int {
	n := h.overflow.Take(p)
	for n < len(p) && h.credits.Unread() > 0 {
		copied := copy(p[n:], h.credits.Oldest())
		h.credits.Consume(copied)
		n += copied
	}
	h.growWindow(n)
	return n
}

// discard drops up to count unread bytes.
func (h *receiveHalf) discard(count int) {
	count -= h.overflow.Drop(count)
	for count > 0 && h.credits.Unread() > 0 {
		length := min(count, len(h.credits.Oldest()))
		h.credits.Consume(length)
		count -= length
	}
}

func (h *receiveHalf) discardAll() {
	unread := h.unread()
	if h.windowPeeked {
		h.moveWindow(grown{})
	}
	h.discard(unread)
}

// keepWindowOpen frees half of a full window for a peer that would otherwise wait for
// the program.
func (h *receiveHalf) keepWindowOpen() {
	if h.credits.Full() && !h.windowPeeked && h.overflow.Len()+len(h.credits.Oldest()) <= overflowLimit {
		h.spillOldest()
	}
}

func (h *receiveHalf) spillOldest() {
	bytes := h.credits.Oldest()
	h.overflow.Append(bytes)
	h.credits.Consume(len(bytes))
}

// update returns the request that tells the peer of its credits and the window.
func (h *receiveHalf) update() (verbs.SendRequest, verbs.Segment) {
	update := h.credits.Update(h.memory.scratch)
	request := messageRequest(update.Message)
	request.Remote = remoteOf(update.Entry)
	return request, h.memory.private.Segment(h.memory.scratchAt()+update.Offset, int(update.Entry.Length))
}

// release keeps the unread bytes and the count, and lets go of all registered memory.
func (h *receiveHalf) release() {
	for h.credits.Unread() > 0 {
		h.spillOldest()
	}
	*h = receiveHalf{overflow: h.overflow, received: h.received, tuner: tuner{steps: windowSteps, fixed: true}}
}

// growWindow counts bytes that the program has read, not those that have
// arrived, so that a peer alone cannot make us pin more.
func (h *receiveHalf) growWindow(read int) {
	if h.tuner.strained(read + h.unread()) {
		// Older bytes do not count: the peer takes recalls without new data for a flood.
		arrived := int(min(h.received-h.shrunkAt, maxPressure))
		h.tuner.pressure = min(h.tuner.pressure+read, arrived)
		h.tuner.grow(0)
	}
}

// shrink reports whether it has gone back to the base window.
func (h *receiveHalf) shrink() bool {
	// Unread bytes will overflow, and that has its limit.
	if h.tuner.region == nil || h.unread() > overflowLimit {
		return false
	}
	h.moveWindow(grown{})
	h.shrunkAt = h.received
	return true
}

// moveWindow has later publications come from another region.
func (h *receiveHalf) moveWindow(to grown) {
	h.tuner.replace(to, 0)
	h.windowPeeked = false // the old region is never published again
	if to.region == nil {
		h.credits.MoveTo(h.memory.window())
	} else {
		h.credits.MoveTo(windowOf(to.region, to.size))
	}
}

func (h *receiveHalf) inUse(window retired) bool { return h.credits.Uses(keyOf(window.region)) }

func (h *receiveHalf) freeRetired() { h.tuner.freeRetired(h.inUse) }
