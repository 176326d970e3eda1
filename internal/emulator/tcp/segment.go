package tcp

import "time"

type segmentKind uint8

const (
	syn segmentKind = iota
	synAck
	data
	fin
	ack
	probe
	rst
)

// A segment is on its way from one socket to another.
type segment struct {
	kind    segmentKind
	due     time.Time
	payload []byte
	// An ACK says how many more bytes have arrived, and by how many the window has opened.
	acknowledged, opened int
}

// send puts a segment on the wire. It may arrive, and be answered, before send returns.
func (s *socket) send(out segment) {
	out.due = time.Now().Add(s.link.delay)
	s.wire = append(s.wire, out)
	s.deliver()
}

// deliver hands the peer the segments that are due.
func (s *socket) deliver() {
	if s.delivering {
		return // this is the answer to an answer, and the loop below will get to it
	}
	s.delivering = true
	defer func() { s.delivering = false }()

	if s.dropped || s.link.cut && s.ended { // which retransmits nothing
		s.wire = nil
	}
	for len(s.wire) > 0 && !s.link.cut {
		next := s.wire[0]
		if !expired(next.due) {
			s.setTimer(next.due)
			return
		}
		if arrived := s.link.admit(len(next.payload)); arrived < len(next.payload) {
			s.wire[0].payload, next.payload = next.payload[arrived:], next.payload[:arrived]
		} else {
			s.wire[0], s.wire = segment{}, s.wire[1:]
		}
		if next.kind == syn {
			s.offerSYN()
		} else if s.peer != nil {
			s.peer.receive(next)
		}
	}
}
