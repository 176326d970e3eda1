package qpstream

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// complete takes in a run of this stream's completions, and does all that
// follows from them.
func (s *Stream) complete(completions []verbs.Completion) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.met {
		s.early = append(s.early, completions...) // bounded, since no receive is posted again
		return
	}
	s.handleCompletions(completions)
}

func (s *Stream) handleCompletions(completions []verbs.Completion) {
	for i := range completions {
		switch c := &completions[i]; {
		case c.Status != verbs.Success:
			s.stop(completionFailure(c.Status))
		case isReceive(c.ID):
			s.received(c)
		case !isFiller(c.ID):
			s.sendsCompleted(c.ID)
		}
	}
	// Before the pump, whose grants promise these receives.
	if err := s.repostReceives(); err != nil {
		s.stop(localFailure(err))
	}
	s.keepWindowOpen()
	s.pump()
	if s.writerWaiting {
		s.writer.Wake()
	}
}

func (s *Stream) received(c *verbs.Completion) {
	slot := s.slots[s.nextSlot*slotSize:][:slotSize]
	if s.nextSlot++; s.nextSlot == s.shape.receiveDepth {
		s.nextSlot = 0
	}
	s.spentSlots++

	// Grants can follow C's disconnect, and nothing after a violation counts.
	if s.peerGone || s.err != nil {
		return
	}
	s.seat.peer.heardFrom()
	if violation := s.handleReceive(c, slot); violation != nil {
		s.err, s.peerDone = violation, false
		s.abort()
		s.wakeAll()
	}
}

func (s *Stream) handleMessage(c *verbs.Completion, slot []byte) error {
	message, length := rsocket.Message(c.Immediate), int(c.Length)
	if s.extended && message.Op() == rsocket.OpDataGrant {
		var granted int
		message, granted = message.Split()
		if err := s.sender.AddCredits(granted); err != nil {
			return err
		}
	}
	var payload []byte // what came in the slot, rather than by RDMA write
	switch {
	case !c.HasImmediate:
		return rsocket.Violation("it sent a SEND without immediate data")
	case c.Kind != verbs.Received || length == 0:
	case !s.extended || message.Op() != rsocket.OpData || c.Length > slotSize:
		return rsocket.Violation(fmt.Sprintf("it sent %d bytes in a SEND that may carry none", c.Length))
	default:
		payload = slot[:length]
	}

	switch {
	case message.Op() == rsocket.OpData:
		return s.dataArrived(message, length, payload)
	case message.Op() == rsocket.OpGrant:
		return s.sender.Grant(message, length, s.table)
	case message.Op() == rsocket.OpMap:
		return s.noticeArrived(message)
	case message == rsocket.Shutdown:
		s.peerDone = true
		s.reader.Wake()
		return s.sender.CountControl()
	case message.Control() == rsocket.Disconnect:
		s.peerDone = true
		s.bytesLost = s.posted < s.written || s.extended && !s.sender.AllTakenBefore(message)
		s.peerLeft()
	case message == rsocket.Reset && s.extended:
		s.err = errReset
		s.peerLeft()
	case message == rsocket.Recall && s.extended:
		s.returnDue = true
		return s.sender.Recall()
	case message == rsocket.Returned:
		return s.receiver.Returned(s.backlog.write)
	case message.Op() == rsocket.OpControl:
		return rsocket.Violation(fmt.Sprintf("it sent the unknown control message %d", message.Value()))
	default:
		return rsocket.Violation(fmt.Sprintf("it sent the unknown opcode %d", message.Op()))
	}
	return nil
}

func (s *Stream) dataArrived(message rsocket.Message, length int, payload []byte) error {
	place, err := s.receiver.Arrive(message, length)
	if err != nil {
		return err
	}
	// A SEND takes up its place in the window, so that its slot is free at once.
	copy(place, payload)
	s.counters.BytesReceived += uint64(length)
	switch {
	case s.closed && s.extended:
		s.discardUnread()
		s.abort()
	case s.closed || s.readShut:
		s.discardUnread()
	case s.readerWaiting:
		s.reader.Wake()
	}
	return nil
}

func (s *Stream) repostReceives() error {
	for s.spentSlots > 0 && !s.stopping {
		batch := s.receives[:min(s.spentSlots, batchSize)]
		for i := range batch {
			slot := s.nextSlot - s.spentSlots + i
			if slot < 0 {
				slot += s.shape.receiveDepth
			}
			s.receiveSegments[i] = s.private.Segment(s.shape.slotsAt()+slot*slotSize, slotSize)
			batch[i] = verbs.RecvRequest{ID: receiveID(s.seat.serial), Segments: s.receiveSegments[i : i+1]}
		}
		if _, err := s.pair.PostRecv(batch); err != nil {
			return err
		}
		s.spentSlots -= len(batch)
	}
	return nil
}
