package qpstream

import (
	"math"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A keeper has a sendHalf leave bytes in the ring until the peer's library has taken them, so
// that they can be sent another way if the QP fails. A completion shows only that the peer's
// device has had them. The peer's word rides on its credits, which it is asked for only if
// they have not come by themselves.
type keeper struct {
	// ends has the position behind each message, by its number. It is nil unless bytes are kept.
	ends         []position
	taken, asked position
	wanted       position // somebody is waiting for taken to come so far
	// kept is the bytes from taken on, once the ring is gone.
	kept []byte
}

var notKeeping = keeper{taken: math.MaxUint64}

// keep comes before the first byte is written.
func (h *sendHalf) keep() { h.keeper = keeper{ends: make([]position, powerOfTwo(h.credits.Span()+1))} }

func (k *keeper) keeping() bool { return k.ends != nil }

func (k *keeper) endOf(message uint16) *position { return &k.ends[int(message)&(len(k.ends)-1)] }

// askDue sees to it that a full ring always has a grant to wait for. So has whoever waits for
// fewer bytes, but only one at a time, since the peer's grants have few receives.
func (h *sendHalf) askDue() bool {
	unasked := int(h.posted - max(h.asked, h.taken))
	awaited := h.shrinking || h.taken < h.wanted
	return unasked >= len(h.ring.bytes)/4 || awaited && unasked > 0 && h.asked <= h.taken
}

// noteMessage follows the use of a credit.
func (h *sendHalf) noteMessage(request *verbs.SendRequest) {
	if *h.endOf(h.credits.Sent()) = h.posted; h.askDue() {
		h.asked, request.Immediate = h.posted, uint32(rsocket.Message(request.Immediate).Asking())
	}
}

// queueAsk is for bytes that no message follows, such as placed ones.
func (h *sendHalf) queueAsk() bool {
	if !h.keeping() || !h.askDue() || !h.credits.TakeCredit() {
		return false
	}
	request := messageRequest(h.announcer.announce(0))
	h.noteMessage(&request)
	h.add(request, verbs.Segment{})
	return true
}

// noteCredits follows the peer's messages.
func (h *sendHalf) noteCredits() {
	if h.keeping() {
		h.taken = *h.endOf(h.credits.Taken())
	}
}
