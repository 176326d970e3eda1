package stream

import (
	"io"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// inbound is the state of the direction from the peer.
type inbound struct {
	receiver rsocket.Receiver
	backlog  backlog // older than anything in the window

	// Receives complete in order, so the slots are a ring too: the spent ones,
	// which are to be posted again, come just before nextSlot.
	nextSlot, spentSlots int
	receives             [batchSize]verbs.RecvRequest
	receiveSegments      [batchSize]verbs.Segment

	readerWaiting bool
	peerDone      bool // the peer has sent all that it will
	readShut      bool // Read gives EOF, and bytes that still come are dropped
}

// Read returns what has arrived, and waits only if nothing has.
func (s *Stream) Read(p []byte) (int, error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	for {
		s.mu.Lock()
		n, err := s.tryRead(p)
		waiting := n == 0 && err == nil && len(p) > 0
		s.readerWaiting = waiting
		s.keepWindowOpen()
		s.pump()
		s.mu.Unlock()
		if !waiting {
			return n, err
		}
		s.reader.await(s.seat.queue)
	}
}

func (s *Stream) tryRead(p []byte) (int, error) {
	switch {
	case s.closed:
		return 0, errClosed
	case len(p) == 0:
		return 0, nil
	case s.reader.Expired():
		return 0, errTimeout
	}
	n := s.backlog.read(p)
	for n < len(p) && s.receiver.Unread() > 0 {
		copied := copy(p[n:], s.receiver.Oldest())
		s.receiver.Consume(copied)
		n += copied
	}
	switch {
	case n > 0:
		s.growWindow(n)
		return n, nil
	case s.peerDone || s.readShut:
		// C can send data after its shutdown, but an end once reported stays.
		s.readShut = true
		return 0, io.EOF
	}
	return 0, s.err
}

// keepWindowOpen frees a buffer for a peer that would otherwise wait for the
// application. A reader who is waiting will do that with one copy less.
func (s *Stream) keepWindowOpen() {
	if !s.readerWaiting && s.receiver.Full() && s.backlog.length+len(s.receiver.Oldest()) <= backlogLimit {
		s.spillOldest()
	}
}

func (s *Stream) spillOldest() {
	bytes := s.receiver.Oldest()
	s.backlog.write(bytes)
	s.receiver.Consume(len(bytes))
}

// discardUnread reports whether there was anything to discard.
func (s *Stream) discardUnread() bool {
	unread := s.backlog.length + s.receiver.Unread()
	s.backlog.discard()
	for s.receiver.Unread() > 0 {
		s.receiver.Consume(len(s.receiver.Oldest()))
	}
	return unread > 0
}

// CloseRead makes Read give EOF, and drops whatever the peer has sent or sends.
func (s *Stream) CloseRead() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errClosed
	}
	s.readShut = true
	s.discardUnread()
	s.pump()
	s.reader.Wake()
	return nil
}
