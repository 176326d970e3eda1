package stream

import "github.com/rdmaconn/rdmaconn/internal/rsocket"

// outbound is the state of the direction to the peer.
type outbound struct {
	sender rsocket.Sender
	sends  sendQueue
	// maxInline is what the pair takes inline, and maxSend how much of that the
	// peer takes as a SEND.
	maxInline, maxSend int

	// Positions in the stream: sends.confirmed ≤ posted ≤ written. The bytes from
	// the first to the last have their place in the ring.
	posted, written position
	// urgent is the end of the bytes that must not wait to be merged.
	urgent     position
	held       bool // bytes are waiting to be merged
	unattended bool // bytes are waiting, and their Write has returned

	writeShut    bool // Write takes no more
	sentShutdown bool
	bytesLost    bool // some that Write took came too late for a peer that has closed
	// confirmUpTo is what somebody is waiting to have acknowledged.
	confirmUpTo position
}

// position counts the bytes of a stream.
type position uint64

// Write returns when all of p is posted or in the ring. On an error, the count
// is exactly what the stream has taken.
func (s *Stream) Write(p []byte) (total int, err error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	for {
		s.mu.Lock()
		taken, err := s.tryWrite(p, total)
		total += taken
		finished, held := err != nil || total == len(p), s.held
		if finished {
			s.leaveStaged()
		}
		s.mu.Unlock()

		switch {
		case finished:
			if held {
				s.seat.queue.tryPoll() // what they wait behind may have completed
			}
			return total, err
		case taken == 0:
			s.writer.await(s.seat.queue)
		}
	}
}

// leaveStaged has the queue's goroutine see to bytes that are not posted yet.
func (s *Stream) leaveStaged() {
	if s.posted < s.written && !s.silent && !s.unattended {
		s.unattended = true
		s.seat.queue.rely()
	}
}

// noteStagedGone undoes leaveStaged when there is nothing more to see to.
func (s *Stream) noteStagedGone() {
	if s.unattended && (s.posted == s.written || s.silent) {
		s.unattended = false
		s.seat.queue.stopRelying()
	}
}

// tryWrite takes what it can of p from done on.
func (s *Stream) tryWrite(p []byte, done int) (int, error) {
	switch {
	case s.closed:
		return 0, errClosed
	case s.writer.Expired():
		return 0, errTimeout
	case s.writeShut:
		return 0, errBrokenPipe
	case s.err != nil:
		return 0, s.err
	case s.peerGone:
		return s.writeToNobody(p, done)
	case len(p) == 0 || s.stopping:
		return 0, nil // the cause of the stop is on its way
	}

	rest := p[done:]
	if s.canPostDirectly(len(rest)) {
		s.written += position(len(rest))
		s.queueData(rest)
		s.flush()
		return len(rest), nil
	}
	free := max(0, len(s.ring.bytes)-int(s.written-s.sends.confirmed.position))
	taken := copy(s.ring.run(s.written, min(free, s.ring.chunk())), rest)
	s.written += position(taken)
	if len(p) > smallWrite {
		s.urgent = s.written
	}
	s.pump()
	s.growRing(taken)
	return taken, nil
}

func (s *Stream) canPostDirectly(length int) bool {
	return length <= min(s.maxInline, s.sender.Room()) && s.posted == s.written &&
		s.sends.hasRoom() && !s.sends.signalPending()
}

// writeToNobody lets one write to a peer that has closed succeed, as TCP does.
// TLS counts on that for its closing alert.
func (s *Stream) writeToNobody(p []byte, done int) (int, error) {
	if s.bytesLost || done > 0 || len(p) > firstRing {
		return 0, errBrokenPipe
	}
	s.bytesLost = len(p) > 0
	return len(p), nil
}

// CloseWrite sends EOF after all that has been written.
func (s *Stream) CloseWrite() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errClosed
	}
	s.writeShut, s.urgent = true, s.written
	s.pump()
	s.writer.Wake()
	return s.err
}
