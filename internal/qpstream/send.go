package qpstream

import (
	"github.com/rdmaconn/rdmaconn/internal/counters"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A sendHalf is the direction to the peer: it turns written bytes into requests. The
// socket's lock guards it. Writers call write, progress calls queueStaged, and completions
// go to its queue.
type sendHalf struct {
	queue     sendQueue
	credits   rsocket.Sender
	announcer announcer
	// maxInline is what the QP takes inline, and maxSend how much of that the peer takes
	// as a SEND.
	maxInline, maxSend int
	returnDue          bool // the peer has recalled its window

	// Positions in the stream: queue.confirmed ≤ posted ≤ written. The bytes from the
	// first to the last have their place in the ring, and those after posted are staged.
	posted, written position
	// urgent is the end of the bytes that must not wait to be merged.
	urgent position
	// confirmUpTo is what somebody is waiting to have acknowledged.
	confirmUpTo position
	keeper
	signalData bool // the next request with bytes
	deferred   int  // how often staged bytes were left to be merged, since any were posted
	ended      bool // the EOF or the goodbye is queued
	// mayHaveRoom has progress wake the writer, which is best done after the doorbell.
	mayHaveRoom bool

	ring, baseRing ring
	tuner          tuner
	shrinking      bool         // the base ring takes over as soon as it can
	reserved       *socket.View // has the ring from written on

	inlineSends, rdmaWrites uint64
	stall                   counters.StallClock
}

type position = socket.Position

// An announcer gives the message that goes with so many bytes.
type announcer interface {
	announce(length int) rsocket.Message
}

func (h *sendHalf) init(memory *baseMemory, queue sendQueue, registrar *registrar) {
	*h = sendHalf{
		queue: queue, keeper: notKeeping, ring: memory.ring(), baseRing: memory.ring(),
		tuner: tuner{steps: ringSteps, fixed: memory.fixedRing, registrar: registrar, moveTo: h.moveRing},
	}
}

func (h *sendHalf) meet(peer rsocket.Hello, maxInline, maxSend int, announcer announcer) {
	h.credits, h.maxInline, h.maxSend, h.announcer = rsocket.NewSender(peer), maxInline, maxSend, announcer
}

func (h *sendHalf) staged() int { return int(h.written - h.posted) }

// held is how much of the ring is in use.
func (h *sendHalf) held() int { return int(h.written - min(h.queue.confirmed.Position, h.taken)) }

func (h *sendHalf) ringFree() int { return max(0, len(h.ring.bytes)-h.held()) }

// write posts or stages what it can of p, and returns how much that was. Urgent bytes
// do not wait to be merged. More says that another buffer follows at once.
func (h *sendHalf) write(p []byte, urgent, more bool) int {
	if !h.ringAvailable() {
		return 0
	}
	if length := h.directLength(len(p), more); length > 0 {
		h.written += position(length)
		h.queueData(p[:length])
		h.queue.flush() // while the caller's buffer is ours
		return length
	}
	if len(p) <= h.maxInline && len(p) > max(h.ringFree(), smallWrite) {
		// The caller has to wait anyway, and then these need not be copied twice.
		h.stopMerging()
		return 0
	}
	taken := h.copyToRing(p)
	h.stage(taken, urgent)
	return taken
}

// ringAvailable leaves a ring that is reserved to its holder, and goes on in the base ring.
func (h *sendHalf) ringAvailable() bool { return h.reserved == nil || h.shrink() }

// directLength returns how many of so many bytes can be posted now, straight from
// the caller's buffer.
func (h *sendHalf) directLength(length int, more bool) int {
	switch room := h.credits.Room(); {
	case length > h.maxInline || h.staged() > 0 || !h.queue.hasRoom():
		return 0
	case length > smallWrite:
		return min(length, room, directPiece)
	case length > room || more || h.queue.signalPending():
		return 0
	}
	return length
}

func (h *sendHalf) copyToRing(p []byte) int {
	h.growRing(len(p)) // first, so that one large write is enough
	return copy(h.ring.run(h.written, min(h.ringFree(), h.ring.chunk())), p)
}

// stage accounts for bytes that have been put in the ring.
func (h *sendHalf) stage(length int, urgent bool) {
	if h.ringStrained(length) {
		h.tuner.pressure = min(h.tuner.pressure+length, maxPressure)
	}
	if h.written += position(length); urgent {
		h.stopMerging()
	}
}

// stopMerging has all that is written posted as soon as the peer has room.
func (h *sendHalf) stopMerging() { h.urgent = h.written }

// hurry also has it acknowledged.
func (h *sendHalf) hurry() { h.urgent, h.confirmUpTo = h.written, h.written }

// confirmationDue reports whether that takes one more request.
func (h *sendHalf) confirmationDue() bool {
	return h.queue.signalledUpTo() < min(h.posted, h.confirmUpTo)
}

func (h *sendHalf) merging() bool {
	return h.staged() < mergeLimit && h.posted >= h.urgent && h.queue.worthMerging()
}

// queueStaged queues the next run of the ring, unless that has to wait.
func (h *sendHalf) queueStaged() bool {
	staged := h.staged()
	if staged == 0 {
		return false
	}
	if h.merging() {
		// That request's completion brings progress, so no timer is needed.
		h.deferred++
		return false
	}
	run := h.ring.run(h.posted, min(staged, h.credits.Room(), h.ring.chunk()))
	if len(run) > 0 {
		h.queueData(run)
	}
	return len(run) > 0
}

// queueData sends the bytes at the posted position. Unless they fit inline they
// must be in the ring.
func (h *sendHalf) queueData(bytes []byte) {
	place := h.credits.Take(len(bytes))
	request := verbs.SendRequest{Op: verbs.OpSendImmediate, Immediate: uint32(h.announcer.announce(len(bytes)))}
	if len(bytes) > h.maxSend {
		request.Op, request.Remote = verbs.OpWriteImmediate, remoteOf(place)
		h.rdmaWrites++
	} else {
		h.inlineSends++
	}
	var segment verbs.Segment
	if len(bytes) <= h.maxInline {
		request.Inline = bytes
	} else {
		segment = h.ring.segment(h.posted, len(bytes))
	}
	if h.posted += position(len(bytes)); h.keeping() {
		h.noteMessage(&request)
	}
	// A writer who has outrun the QP gets something to merge behind. One whose
	// bytes left at the first poll has not, and would pay for a completion each time.
	if h.deferred > 1 || h.ringWantsSignal() || h.posted == h.confirmUpTo || h.signalData {
		request.Flags = verbs.Signaled
	}
	h.deferred, h.signalData = 0, false
	h.add(request, segment)
}

// ringWantsSignal sees to it that a full ring always has a completion to wait for.
func (h *sendHalf) ringWantsSignal() bool {
	return h.posted-h.queue.signalledUpTo() >= position(len(h.ring.bytes)/4)
}

// end queues the EOF or the goodbye.
func (h *sendHalf) end(message rsocket.Message) {
	request := messageRequest(message)
	request.Flags, h.ended = verbs.Signaled, true
	h.add(request, verbs.Segment{})
}

// add queues a request behind all posted bytes.
func (h *sendHalf) add(request verbs.SendRequest, payload verbs.Segment) {
	h.queue.add(request, payload, socket.Mark{Position: h.posted, Ended: h.ended})
}

func messageRequest(message rsocket.Message) verbs.SendRequest {
	return verbs.SendRequest{Op: verbs.OpWriteImmediate, Immediate: uint32(message)}
}

// release keeps the positions and the counts, and lets go of all registered memory.
func (h *sendHalf) release() {
	h.ring, h.baseRing, h.reserved, h.tuner = ring{}, ring{}, nil, tuner{steps: ringSteps, fixed: true}
}
