package qpstream

import (
	"errors"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// pump posts all that is due and fits, with one doorbell. It runs after every
// change that can make something due.
func (s *Stream) pump() {
	for s.started && !s.silent && s.sends.hasRoom() && s.queueNext() {
		if s.sends.batched == batchSize {
			s.flush()
		}
	}
	s.flush()
	s.noteStagedGone()
	s.timeStall()
	if len(s.retired) > 0 {
		s.freeRetired()
	}
}

func (s *Stream) flush() {
	if s.sends.batched == 0 {
		return
	}
	s.counters.Doorbells++
	if err := s.sends.post(s.pair); err != nil {
		s.stop(localFailure(err))
	}
}

// queueNext adds the most pressing request to the batch, if any is due.
func (s *Stream) queueNext() bool {
	if s.returnDue {
		s.returnDue = false
		s.queue(verbs.SendRequest{Op: verbs.OpWriteImmediate, Immediate: uint32(rsocket.Returned)}, verbs.Segment{})
		return true
	}
	if s.receiver.UpdateDue() {
		update := s.receiver.Update(s.scratch)
		s.queue(verbs.SendRequest{
			Op: verbs.OpWriteImmediate, Immediate: uint32(update.Message), Remote: remoteOf(update.Entry),
		}, s.private.Segment(s.shape.scratchAt()+update.Offset, int(update.Entry.Length)))
		return true
	}
	if len(s.maps.notices) > 0 && s.queueNotice() {
		return true
	}
	if chunk := s.nextChunk(); len(chunk) > 0 {
		s.queueData(chunk)
		return true
	}

	allPosted := s.posted == s.written
	switch {
	// C's only goodbye means that the stream is whole. If it is not, C gets just the hang-up.
	case s.goodbye != noGoodbye && allPosted || s.goodbye == rsocket.Reset && s.extended:
		s.silent = true
		s.queueControl(s.goodbyeMessage())
	case s.writeShut && allPosted && len(s.maps.notices) == 0 && !s.sentShutdown:
		s.sentShutdown = true
		s.queueControl(rsocket.Shutdown)
	case s.keepAlive.probeDue || s.sends.signalledUpTo() < min(s.posted, s.confirmUpTo):
		s.keepAlive.probeDue = false
		// An empty write is acknowledged by the peer's device, unseen by the peer.
		s.queue(verbs.SendRequest{Op: verbs.OpWrite, Flags: verbs.Signaled}, verbs.Segment{})
	default:
		return false
	}
	return true
}

func (s *Stream) goodbyeMessage() rsocket.Message {
	switch {
	case !s.extended:
		return rsocket.Disconnect // C has no reset, and nothing else wakes its reader
	case s.goodbye == rsocket.Reset:
		return rsocket.Reset
	}
	return s.receiver.Goodbye()
}

// nextChunk returns the bytes of the ring that should be posted now.
func (s *Stream) nextChunk() []byte {
	staged := int(s.written - s.posted)
	if staged == 0 {
		return nil
	}
	if staged < mergeLimit && s.posted >= s.urgent && s.sends.signalPending() {
		// That request's completion runs the pump again, so no timer is needed.
		s.held++
		return nil
	}
	return s.ring.run(s.posted, min(staged, s.sender.Room(), s.ring.chunk()))
}

// queueData sends the bytes at the posted position. Unless they fit inline they
// must be in the ring.
func (s *Stream) queueData(bytes []byte) {
	place := s.sender.Take(len(bytes))
	request := verbs.SendRequest{Op: verbs.OpSendImmediate, Immediate: uint32(rsocket.Data(len(bytes)))}
	if s.extended {
		request.Immediate = uint32(s.receiver.Announce(len(bytes)))
	}
	if len(bytes) > s.maxSend {
		request.Op, request.Remote = verbs.OpWriteImmediate, remoteOf(place)
		s.counters.RDMAWrites++
	} else {
		s.counters.InlineSends++
	}
	var segment verbs.Segment
	if len(bytes) <= s.maxInline {
		request.Inline = bytes
	} else {
		segment = s.ring.region.Segment(s.ring.offset(s.posted), len(bytes))
	}
	// A writer who has outrun the pair gets something to merge behind. One whose
	// bytes left at the first poll has not, and would pay for a completion each time.
	if s.held > 1 {
		request.Flags = verbs.Signaled
	}
	s.held = 0
	s.posted += position(len(bytes))
	if s.ringWantsSignal() {
		request.Flags = verbs.Signaled
	}
	s.queue(request, segment)
}

// ringWantsSignal sees to it that a full ring always has a completion to wait for.
func (s *Stream) ringWantsSignal() bool {
	return s.posted-s.sends.signalledUpTo() >= position(len(s.ring.bytes)/4)
}

func (s *Stream) queueControl(message rsocket.Message) {
	s.queue(verbs.SendRequest{Op: verbs.OpWriteImmediate, Flags: verbs.Signaled, Immediate: uint32(message)}, verbs.Segment{})
}

func (s *Stream) queue(request verbs.SendRequest, segment verbs.Segment) {
	s.sends.add(request, segment, mark{position: s.posted, ended: s.sentShutdown || s.silent})
}

func remoteOf(buffer rsocket.Buffer) verbs.Remote {
	return verbs.Remote{Address: buffer.Address, Key: verbs.RemoteKey(buffer.Key)}
}

var errStrayCompletion = errors.New("the device completed a request that was not outstanding")

func (s *Stream) sendsCompleted(id verbs.RequestID) {
	before := s.sends.confirmed.position
	if !s.sends.complete(ordinal(id)) {
		s.stop(localFailure(errStrayCompletion))
		return
	}
	s.keepAlive.unanswered = 0
	s.announceProgress()
	if s.maps.clearing > 0 {
		s.noteCleared()
	}
	if s.out.leaving && !s.stopping {
		s.shrinkRing()
	}
	switch {
	case s.goodbye != noGoodbye && s.silent && s.sends.idle():
		s.goodbyeSent()
	case s.goodbye == rsocket.Disconnect && !s.peerGone && s.sends.confirmed.position > before:
		s.lingerFor(lingerLimit)
	}
}
