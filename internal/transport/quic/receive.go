package quic

import (
	"bufio"
	"fmt"
	"io"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// receive takes frames until the stream should hang up. It returns nil if that
// is because the peer has answered our goodbye.
func (s *Stream) receive() error {
	frames := bufio.NewReader(s.frames)
	for {
		header, err := frames.Peek(headerSize)
		if err != nil {
			return translate(err)
		}
		kind, length := parseHeader(header)
		_, _ = frames.Discard(headerSize) // they are buffered
		switch {
		case kind == frameData:
			err = s.receiveData(frames, length)
		case kind >= firstOptional:
			_, err = frames.Discard(length)
		case kind > frameGoodbye || length != statusSize:
			err = violation(fmt.Sprintf("a frame of type %d and length %d", kind, length))
		default:
			var body [statusSize]byte
			if _, err = io.ReadFull(frames, body[:]); err == nil {
				err = s.takeControl(kind, parseStatus(body[:]))
			}
		}
		if err != nil {
			return translate(err)
		}
		if kind == frameGoodbye {
			return nil
		}
	}
}

func (s *Stream) receiveData(frames *bufio.Reader, length int) error {
	for length > 0 {
		if _, err := frames.Peek(1); err != nil {
			return err
		}
		arrived, _ := frames.Peek(min(length, frames.Buffered()))
		if err := s.takeData(arrived); err != nil {
			return err
		}
		length -= len(arrived)
		_, _ = frames.Discard(len(arrived))
	}
	return nil
}

func (s *Stream) takeData(p []byte) error {
	s.Lock()
	defer s.ProgressAndUnlock()
	s.hear()
	switch {
	case s.PeerEOF() || s.PeerGone():
		return violation("data after its end")
	case s.Is(socket.Closed) || s.stopped(): // the status in our goodbye says that these were not taken
	case s.incoming.Len()+len(p) > window:
		return violation("more data than it had room for")
	case s.Is(socket.ShutRead):
		s.ours.taken += uint64(len(p))
		s.free(len(p))
	default:
		s.ours.taken += uint64(len(p))
		s.incoming.Append(p)
		s.WakeReader()
	}
	return nil
}

func (s *Stream) takeControl(kind frameType, theirs status) error {
	s.Lock()
	defer s.ProgressAndUnlock()
	if s.stopped() {
		return nil
	}
	sent := s.written - uint64(s.outgoing.Len())
	if theirs.taken < s.theirs.taken || theirs.taken > s.end() ||
		theirs.freed < s.theirs.freed || theirs.freed > min(theirs.taken, sent) {
		return violation(fmt.Sprintf("it has taken %d and freed %d of %d bytes", theirs.taken, theirs.freed, sent))
	}
	s.hear()
	if theirs.taken > s.theirs.taken {
		s.Advanced()
	}
	s.theirs = theirs

	switch kind {
	case frameQuery:
		s.due.status = true
	case frameEOF:
		s.takeEOF()
	case frameClose, frameReset:
		s.takeGoodbye(kind)
	case frameGoodbye:
		if !s.Is(socket.Closed) {
			return violation("an answer to no goodbye")
		}
	}
	s.WakeAll()
	return nil
}

// takeGoodbye answers the first. Nothing else is worth sending any more.
func (s *Stream) takeGoodbye(kind frameType) {
	switch {
	case s.PeerGone():
		return
	case kind == frameReset:
		s.ReceivedReset()
	default:
		s.takeEOF()
		s.ReceivedGoodbye(false) // its status says how far it has come
	}
	s.outgoing, s.due = socket.Buffer{}, due{goodbye: true}
}

func (s *Stream) takeEOF() {
	if s.PeerEOF() || s.PeerGone() {
		return
	}
	s.ReceivedEOF()
	if !s.Is(socket.Closed) {
		s.ours.taken++
	}
}
