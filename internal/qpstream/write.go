package qpstream

import "github.com/rdmaconn/rdmaconn/internal/rsocket"

// outbound is the state of the direction to the peer.
type outbound struct {
	sender  rsocket.Sender
	sends   sendQueue
	targets rsocket.Targets
	// maxInline is what the pair takes inline, and maxSend how much of that the
	// peer takes as a SEND.
	maxInline, maxSend int

	// Positions in the stream: sends.confirmed ≤ posted ≤ written. The bytes from
	// the first to the last have their place in the ring.
	posted, written position
	// placed is the end of the last bytes that WriteAt took.
	placed position
	// urgent is the end of the bytes that must not wait to be merged.
	urgent   position
	held     int  // how often the pump has left bytes to be merged, since it last posted any
	attended bool // bytes are waiting, and the queue's goroutine sees to them

	writerWaiting bool
	ringLoan      *Loan // has the ring from written on
	returnDue     bool  // the peer has recalled its buffers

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
func (s *Stream) Write(p []byte) (int, error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	return s.write(p, false)
}

// WriteBuffers is one Write of all the buffers, one after another.
func (s *Stream) WriteBuffers(buffers [][]byte) (total int64, err error) {
	for len(buffers) > 0 && len(buffers[len(buffers)-1]) == 0 {
		buffers = buffers[:len(buffers)-1]
	}
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if len(buffers) == 0 {
		_, err = s.write(nil, false)
	}
	for i := 0; i < len(buffers) && err == nil; i++ {
		var n int
		n, err = s.write(buffers[i], i < len(buffers)-1)
		total += int64(n)
	}
	return total, err
}

// write may leave p in the ring if more follows at once. The caller holds writeMu.
func (s *Stream) write(p []byte, more bool) (total int, err error) {
	for {
		s.mu.Lock()
		taken, err := s.tryWrite(p, total, more)
		total += taken
		finished := err != nil || total == len(p)
		s.writerWaiting = !finished && taken == 0
		if before := s.posted; !finished || !more || err != nil {
			s.pump()
			// The bytes that were in the way may have left, with no completion to follow.
			s.writerWaiting = s.writerWaiting && s.posted == before
		}
		waiting := s.writerWaiting
		left := finished && (!more || err != nil) && s.posted < s.written
		attended := s.attended
		s.mu.Unlock()

		switch {
		case left:
			s.seeToStaged(attended)
			fallthrough
		case finished:
			return total, err
		case waiting:
			s.await(&s.writer)
		}
	}
}

// seeToStaged is the last that a writer does for bytes that are not posted yet.
func (s *Stream) seeToStaged(attended bool) {
	s.seat.queue.tryPoll() // what they wait for may have come
	if !attended {
		s.mu.Lock()
		s.leaveStaged()
		s.mu.Unlock()
	}
}

// leaveStaged has the queue's goroutine see to bytes that are not posted yet.
func (s *Stream) leaveStaged() {
	if s.posted < s.written && !s.silent && !s.attended {
		s.attended = true
		s.seat.queue.rely()
	}
}

// noteStagedGone undoes leaveStaged when there is nothing more to see to.
func (s *Stream) noteStagedGone() {
	if s.attended && (s.posted == s.written || s.silent) {
		s.attended = false
		s.seat.queue.stopRelying()
	}
}

func (s *Stream) whyNotWritable() error {
	switch {
	case s.closed:
		return errClosed
	case s.writer.Expired():
		return errTimeout
	case s.writeShut:
		return errBrokenPipe
	}
	return s.err
}

// tryWrite takes what it can of p from done on.
func (s *Stream) tryWrite(p []byte, done int, more bool) (int, error) {
	switch err := s.whyNotWritable(); {
	case err != nil:
		return 0, err
	case s.peerGone:
		return s.writeToNobody(p, done)
	case len(p) == 0 || s.stopping: // the cause of a stop is on its way
		return 0, nil
	case s.ringLoan != nil && !s.shrinkRing():
		return 0, nil
	}

	rest := p[done:]
	if length := s.directLength(len(rest), more); length > 0 {
		s.written += position(length)
		s.queueData(rest[:length])
		s.flush()
		return length, nil
	}
	if len(rest) <= s.maxInline && len(rest) > max(s.ringFree(), smallWrite) {
		// The caller has to wait anyway, and then these need not be copied twice.
		s.urgent = s.written
		return 0, nil
	}
	s.growRing(len(rest))
	taken := copy(s.ring.run(s.written, min(s.ringFree(), s.ring.chunk())), rest)
	s.staged(taken, len(p) > smallWrite)
	return taken, nil
}

// directLength returns how many of so many bytes can be posted now, straight from
// the caller's buffer.
func (s *Stream) directLength(length int, more bool) int {
	switch room := s.sender.Room(); {
	case length > s.maxInline || s.posted < s.written || !s.sends.hasRoom():
		return 0
	case length > smallWrite:
		return min(length, room, directPiece)
	case length > room || more || s.sends.signalPending():
		return 0
	}
	return length
}

func (s *Stream) ringFree() int {
	return max(0, len(s.ring.bytes)-int(s.written-s.sends.confirmed.position))
}

// staged accounts for bytes that have been put in the ring.
func (s *Stream) staged(length int, urgent bool) {
	if s.ringStrained(length) {
		s.out.pressure = min(s.out.pressure+length, maxPressure)
	}
	if s.written += position(length); urgent {
		s.urgent = s.written
	}
}

// writeToNobody lets one write to a peer that has closed succeed, as TCP does.
// TLS counts on that for its closing alert.
func (s *Stream) writeToNobody(p []byte, done int) (int, error) {
	const socketBuffer = 64 << 10
	if s.bytesLost || done > 0 || len(p) > socketBuffer {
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
