package trunk

import "github.com/rdmaconn/rdmaconn/internal/socket"

// inbound is how far the next frame has been read. The trunk's lock guards it.
type inbound struct {
	// bytes has the header, and then any body but data's. They are copied so that the peer
	// cannot change them after the check.
	bytes  [HeaderSize + maxNote]byte
	filled int
	frame  frame // once the header is whole
	// body is how much of a data frame is still to come, and stream whose it is. That is
	// nil if it is being dropped.
	body   int
	stream *Stream
	// mapping, unless it is nil, is where they go instead, from at on.
	mapping *Mapping
	at      int
	frames  uint64
}

// receive hands what has arrived to the streams. With a reader, it stops when that is full. If it is
// patient, it also stops at bytes whose reader is expected back.
func (t *Trunk) receive(reader *Stream, patient bool) {
	if t.state == ended {
		return
	}
	// Only so much, or a fast peer could keep the lock held for ever.
	for left := t.carrier.Buffered(); left > 0; {
		bytes := t.carrier.Peek()
		n, stopped, err := t.takeRun(bytes[:min(len(bytes), left)], reader, patient)
		if n > 0 {
			t.carrier.Consume(n)
		}
		if err != nil {
			t.end(err)
		}
		if left -= n; stopped {
			return
		}
	}
}

// takeRun reads small frames by the run, and large ones singly, so that the peer soon has their room.
func (t *Trunk) takeRun(bytes []byte, reader *Stream, patient bool) (total int, stopped bool, _ error) {
	for in := &t.in; total < min(len(bytes), turn); {
		if reader != nil && !reader.ReaderHasRoom() || patient && in.body > 0 && in.mapping == nil && in.stream.expectReader() {
			return total, true, nil
		}
		n, err := t.take(bytes[total:], patient)
		if total += n; err != nil {
			return total, true, err
		}
	}
	return total, false, nil
}

// expectReader reports whether a stream's reader, whose buffer has just been filled, may have a
// little longer to come back. Other streams' frames wait meanwhile, hence the count.
func (s *Stream) expectReader() bool {
	if s == nil || s.grace == 0 || s.ReaderHasRoom() || s.unread.Len() > 0 {
		return false
	}
	s.grace--
	return true
}

// take reads a part of one frame, and returns its length.
func (t *Trunk) take(bytes []byte, patient bool) (int, error) {
	in := &t.in
	if in.body > 0 && in.mapping != nil {
		return in.place(bytes), nil
	} else if in.body > 0 {
		n := in.stream.deliver(bytes[:min(len(bytes), in.body)], patient)
		in.body -= n
		return n, nil
	}
	if in.filled < HeaderSize {
		n := copy(in.bytes[in.filled:HeaderSize], bytes)
		if in.filled += n; in.filled < HeaderSize {
			return n, nil
		}
		var err error
		if in.frame, err = decodeFrame((*[HeaderSize]byte)(in.bytes[:])); err != nil {
			return n, err
		}
		return n, t.receiveIfWhole()
	}
	n := copy(in.bytes[in.filled:HeaderSize+in.frame.smallBody()], bytes)
	in.filled += n
	return n, t.receiveIfWhole()
}

func (t *Trunk) receiveIfWhole() error {
	in := &t.in
	if in.filled < HeaderSize+in.frame.smallBody() {
		return nil
	}
	body := in.bytes[HeaderSize:in.filled]
	in.filled = 0
	in.frames++
	return t.receiveFrame(in.frame, body)
}

// deliver takes a part of a data frame, and returns how much. A nil stream drops it.
func (s *Stream) deliver(bytes []byte, patient bool) int {
	if s == nil || s.finishing() {
		return len(bytes) // the count in our close says that these were not taken
	}
	consumed := 0
	if s.Is(socket.ShutRead) {
		consumed = len(bytes)
	} else if s.unread.Len() == 0 {
		if consumed = s.Fill(bytes); consumed > 0 {
			s.noteAwake()
		}
	}
	if patient && consumed > 0 && s.streaming.Load() {
		bytes, s.grace = bytes[:consumed], readerGrace
	}
	if consumed < len(bytes) {
		s.unread.Append(bytes[consumed:])
		s.WakeReader()
	}
	s.received += uint64(len(bytes))
	s.consumed(consumed)
	return len(bytes)
}

func (t *Trunk) receiveFrame(f frame, body []byte) error {
	s := t.in.stream // that of the last data, as it often is
	if s == nil || s.id != f.stream {
		s = t.streams[f.stream]
	}
	switch {
	case f.kind == frameNote && t.info.Gate != nil:
		return t.info.Gate.Receive(body)
	case s != nil && s.gotFinal:
		return f.outOfTurn()
	case s == nil || s.phase != open:
		return t.role.receive(f)
	}
	s.Heard()
	switch f.kind {
	case frameData:
		return t.receiveData(s, f)
	case frameWindow:
		if s.credit += f.value; s.credit > maxWindow {
			return violation("it granted a window of %d bytes, beyond %d", s.credit, maxWindow)
		}
		s.noteWriter()
	case frameEOF:
		if s.PeerEOF() {
			return f.outOfTurn()
		}
		s.ReceivedEOF()
	case frameClose:
		// No more can be missing than a window, so the count's low bits are enough.
		missing := (s.written - uint64(f.value)) & maxValue
		if missing > min(s.written, maxWindow+overdraft) {
			return violation("it claims bytes that were never sent, on stream %d", f.stream)
		}
		s.ReceivedGoodbye(missing > 0)
		t.receiveFinal(s)
	case frameReset:
		s.ReceivedReset()
		t.receiveFinal(s)
	case frameMap, frameUnmap, frameUnmapped, frameRekey:
		return s.receiveNotice(f, body)
	case framePlace:
		return s.receivePlace(f, body)
	default:
		return f.outOfTurn()
	}
	return nil
}

func (t *Trunk) receiveData(s *Stream, f frame) error {
	switch {
	case s.PeerEOF():
		return f.outOfTurn()
	case !s.window.arrive(f.value):
		return violation("it sent %d bytes beyond the window of stream %d", -s.window.room, f.stream)
	}
	if t.in.body, t.in.stream = f.value, s; !s.finishing() && s.window.growIfFull() {
		s.owe(frameWindow)
	}
	t.carried(f.value)
	large := f.value >= turn
	if large != s.streaming.Load() {
		s.streaming.Store(large)
	}
	if !large && s.ReaderWaiting() && !t.wokeCaller.Load() {
		t.wokeCaller.Store(true)
	}
	return nil
}

// receiveFinal answers at once, whatever the program is doing.
func (t *Trunk) receiveFinal(s *Stream) {
	if s.gotFinal = true; s.sentFinal {
		t.forget(s, nil)
	} else {
		s.finish(frameClose)
	}
}
