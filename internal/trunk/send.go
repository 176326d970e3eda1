package trunk

import (
	"math/bits"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// outbound is all that waits for room in the carrier. The trunk's lock guards it. A frame
// counts as sent when the carrier has it, so each list is bounded by the streams.
type outbound struct {
	ending   list // owe their final frames
	owing    list // owe other control frames
	loose    []looseFrame
	sending  list // have a blocked Write that the peer has room for, and take turns
	draining list // wait for the carrier's confirmation

	header    [HeaderSize + placeSize]byte
	sent      socket.Position
	flushed   socket.Position
	confirmed socket.Position // as the draining streams were last told
	starved   bool            // as the carrier was last told
	solicit   bool
	batches   uint64
	// The stream of the latest small write, and where that stops mattering.
	caller      streamID
	politeUntil socket.Position
	cork        cork
}

// A looseFrame belongs to no stream that we know: a refuse, the retire or a note.
type looseFrame struct {
	frame
	body []byte
}

func (o *outbound) init() {
	o.ending.kind, o.owing.kind, o.sending.kind, o.draining.kind = endingList, owingList, sendingList, drainingList
}

func (o *outbound) remove(s *Stream) {
	for _, l := range [...]*list{&o.ending, &o.owing, &o.sending, &o.draining} {
		l.remove(s)
	}
}

func (o *outbound) waiting() bool {
	return o.ending.first != nil || o.owing.first != nil || len(o.loose) > 0 || o.sending.first != nil
}

// progress sends all that is due and fits. It follows every change.
func (t *Trunk) progress() {
	out := &t.out
	for t.state != ended {
		if out.waiting() {
			t.sendControl()
			t.sendTurns()
		}
		if starved := out.waiting(); !t.flush(starved) {
			break
		}
	}
	if out.draining.first != nil {
		t.noteConfirmed()
	}
	if t.state == retired && t.count == 0 {
		t.end(nil)
	}
}

// flush reports whether there is more room already.
func (t *Trunk) flush(starved bool) (more bool) {
	out := &t.out
	if !starved && !out.starved && (out.flushed == out.sent || out.cork.holds(int(out.sent-out.flushed))) {
		return false
	}
	if out.flushed != out.sent {
		out.batches++
	}
	out.flushed, out.starved, out.cork.pressing = out.sent, starved, false
	if out.cork.since.IsZero() {
		more = t.carrier.Flush(starved)
	} else {
		out.cork.release(func() {
			more = t.carrier.Flush(starved)
			t.carrier.Solicit() // the writers have left, and cannot see to bytes that the carrier holds back
		})
	}
	if out.solicit {
		out.solicit = false
		t.carrier.Solicit()
	}
	return more
}

func (t *Trunk) noteConfirmed() {
	out := &t.out
	if confirmed := t.carrier.Confirmed(); confirmed != out.confirmed {
		out.confirmed = confirmed
		for s := out.draining.first; s != nil; s = out.draining.first {
			out.draining.remove(s) // it comes back if it must wait on
			s.Advanced()
		}
	}
}

// room returns how long a body fits, if so much is to stay free. It is negative if not
// even a header does.
func (t *Trunk) room(body, keep int) int {
	return t.carrier.Room(keep+HeaderSize+body) - keep - HeaderSize
}

func (t *Trunk) send(f frame, body []byte) {
	f.encode((*[HeaderSize]byte)(t.out.header[:]))
	t.carrier.Send(t.out.header[:HeaderSize], body)
	if f.kind != frameData || len(body) > SmallWrite {
		t.out.cork.pressing = true
	}
	t.out.sent += socket.Position(HeaderSize + len(body))
}

func (t *Trunk) sendFor(s *Stream, kind frameType, value int, body []byte) {
	t.send(frame{kind, value, s.id}, body)
	if batch := t.out.batches + 1; s.lastBatch != batch {
		s.lastBatch = batch
		s.batches++
	}
}

// sendControl begins with the final frames, so that no open overtakes one and finds the
// peer still counting that stream.
func (t *Trunk) sendControl() {
	out := &t.out
	for out.ending.first != nil && t.room(0, 0) >= 0 {
		t.sendFinal(out.ending.first)
	}
	for len(out.loose) > 0 && t.roomForControl() {
		t.send(out.loose[0].frame, out.loose[0].body)
		out.loose = out.loose[1:]
	}
	for out.owing.first != nil && t.roomForControl() {
		t.sendOwed(out.owing.first)
	}
}

func (t *Trunk) roomForControl() bool { return t.room(maxNote, t.info.Reserve) >= maxNote }

func (t *Trunk) sendFinal(s *Stream) {
	if s.owes.has(frameReset) {
		t.sendFor(s, frameReset, 0, nil)
	} else {
		t.sendFor(s, frameClose, int(s.received&maxValue), nil)
	}
	t.out.ending.remove(s)
	s.owes, s.sentFinal, s.endSent, s.lastFrame = 0, true, true, t.out.sent
	if s.gotFinal {
		t.forget(s, nil)
	} else if s.CanSend() {
		s.SentGoodbye()
	}
}

// sendOwed sends one frame. Notices go first, and the others in the order of their types.
func (t *Trunk) sendOwed(s *Stream) {
	if s.owes.has(frameMap) {
		t.sendNotice(s)
		return
	}
	kind, value := frameType(bits.TrailingZeros16(uint16(s.owes))), 0
	switch s.settle(kind); kind {
	case frameOpen:
		t.lastID++
		s.id, t.streams[t.lastID], t.out.solicit = t.lastID, s, true
		if value = t.options.Mappings << mappingsShift; s.ownPort {
			value |= ownPort
		}
	case frameReady:
		s.phase, value = ready, t.options.Mappings<<mappingsShift|int(s.remote.Port())
	case frameConfirm:
		t.out.solicit = true
		s.establish()
		s.Reader.Wake()
	case frameWindow:
		if s.window.owed <= 0 {
			return // it has shrunk meanwhile
		}
		value = s.window.grant()
	}
	if t.sendFor(s, kind, value, nil); kind == frameEOF {
		s.endSent, s.lastFrame = true, t.out.sent
	}
}

// sendData sends one frame of what the window and the carrier have room for, and returns
// its length.
func (t *Trunk) sendData(s *Stream, p []byte, most int) int {
	length := min(len(p), s.allowance(), most)
	if length <= 0 || t.state == ended || s.owes.has(frameMap) {
		return 0
	}
	if len(p) > SmallWrite && t.mustBePolite(s) {
		if length = min(length, 2*turn); t.info.Crowded(politeFlight) {
			return 0
		}
	}
	if length = t.fitting(s, length, len(p) > SmallWrite, 0); length == 0 {
		return 0
	}
	t.sendFor(s, frameData, length, p[:length])
	s.credit, s.written = s.credit-length, s.written+uint64(length)
	s.lastData, s.lastFrame = t.out.sent, t.out.sent
	if t.carried(length); length <= t.info.Inline {
		s.smallFrames++
	} else {
		s.largeFrames++
	}
	return length
}

// mustBePolite reports whether another stream is making calls, which would wait behind this one's bulk.
func (t *Trunk) mustBePolite(s *Stream) bool {
	return t.info.Crowded != nil && t.out.sent < t.out.politeUntil && t.out.caller != s.id && !s.overdrawn
}

// fitting returns how many of so many bytes a frame can have behind a small body, or 0 if
// that is not worth one.
func (t *Trunk) fitting(s *Stream, length int, large bool, smallBody int) int {
	keep, headroom := t.info.Reserve, min(maxHeadroom, t.carrier.Capacity()/8)
	if s.overdrawn {
		keep = min(keep, HeaderSize*t.count) // what the final frames really need
	} else if large {
		keep += headroom
	}
	room := t.room(length, keep+smallBody)
	if room < min(length, headroom) {
		return 0
	}
	return min(length, room)
}

// sendTurns goes round the blocked writers, and takes the bytes from their own buffers.
func (t *Trunk) sendTurns() {
	sending := &t.out.sending
	for s := sending.first; s != nil; s = sending.first {
		most := turn
		if sending.last == s {
			most = maxBody
		} else if kept := t.carrier.Capacity() / 8 * 7; t.info.Burst > 0 && t.room(kept, 0) < kept {
			return // the rest is for those who have just had their turns
		}
		if s.canPlace() && t.place(s, most) == 0 {
			return
		}
		if s.canSend() {
			taken := t.sendData(s, s.Unsent(), most)
			if taken == 0 {
				return
			}
			s.burst = t.info.Burst
			if s.Took(taken); taken >= turn {
				t.flush(t.out.starved) // the peer reads this piece while we copy the next
			}
		}
		sending.remove(s)
		s.noteWriter()
	}
}

func (s *Stream) canSend() bool { return len(s.Unsent()) > 0 && s.allowance() > 0 && !s.finishing() }

// noteWriter follows a change to a stream's blocked Write, or to its credit.
func (s *Stream) noteWriter() {
	if s.canSend() || s.canPlace() {
		s.trunk.out.sending.add(s)
	}
	s.stall.Note(s.WriterWaiting() && s.allowance() <= 0 && !s.finishing())
}
