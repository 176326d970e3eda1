package quic

import "sync"

// due lists the frames that are waiting to be sent. They are flags, so a peer
// that asks faster than it listens makes nothing grow.
type due struct {
	status, query, eof, close, reset, goodbye bool
}

// A chunk is room for the frames of one write to QUIC.
type chunk [16 << 10]byte

var chunks = sync.Pool{New: func() any { return new(chunk) }}

// send runs until the stream hangs up.
func (s *Stream) send() {
	for {
		scratch := chunks.Get().(*chunk)
		s.Lock()
		frames, stopped := s.nextFrames(scratch), s.stopped()
		s.Unlock()

		var err error
		if len(frames) > 0 {
			_, err = s.frames.Write(frames)
		}
		chunks.Put(scratch)
		if err != nil {
			s.hangUp(translate(err))
		}
		if stopped {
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
	if s.stopped() {
		return frames
	}
	control := func(due *bool, kind frameType) {
		if *due {
			*due = false
			frames, s.reported = appendControl(frames, kind, s.ours), s.ours
		}
	}
	control(&s.due.status, frameStatus)
	if s.outgoing.Len() > 0 {
		start := len(frames) + headerSize
		n := s.outgoing.Take(scratch[start : len(scratch)-controlRoom])
		frames = appendHeader(frames, frameData, n)[:start+n]
	}
	if s.outgoing.Len() == 0 { // these speak of all that was written
		control(&s.due.eof, frameEOF)
		control(&s.due.query, frameQuery)
		control(&s.due.close, frameClose)
		control(&s.due.reset, frameReset)
		control(&s.due.goodbye, frameGoodbye)
	}
	return frames
}
