package quic

// due lists the frames that are waiting to be sent. They are flags, so a peer
// that asks faster than it listens makes nothing grow.
type due struct {
	status, query, eof, close, reset, goodbye bool
}

// send runs until the stream hangs up.
func (s *Stream) send() {
	for {
		scratch := chunks.Get().(*chunk)
		s.mu.Lock()
		frames, over := s.nextFrames(scratch), s.over
		s.mu.Unlock()

		var err error
		if len(frames) > 0 {
			_, err = s.frames.Write(frames)
		}
		chunks.Put(scratch)
		if err != nil {
			s.hangUp(translate(err))
		}
		if over {
			return
		}
		if len(frames) == 0 {
			<-s.sender.Woken()
		}
	}
}

func (s *Stream) nextFrames(scratch *chunk) []byte {
	const controlRoom = 6 * (headerSize + statusSize)
	frames := scratch[:0]
	if s.over {
		return frames
	}
	control := func(due *bool, kind frameType) {
		if *due {
			*due = false
			frames, s.reported = appendControl(frames, kind, s.ours), s.ours
		}
	}
	control(&s.due.status, frameStatus)
	if s.outgoing.length > 0 {
		start := len(frames) + headerSize
		n := s.outgoing.read(scratch[start : len(scratch)-controlRoom])
		frames = appendHeader(frames, frameData, n)[:start+n]
	}
	if s.outgoing.length == 0 { // these speak of all that was written
		control(&s.due.eof, frameEOF)
		control(&s.due.query, frameQuery)
		control(&s.due.close, frameClose)
		control(&s.due.reset, frameReset)
		control(&s.due.goodbye, frameGoodbye)
	}
	return frames
}
