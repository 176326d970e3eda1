package qpstream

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

	// early is what came before Meet. On iWARP the kernel connects a dialler's pair
	// before the dialler has seen the reply.
	early []verbs.Completion

	borrower   Borrower
	lent       int  // how many of the unread bytes the borrower has seen
	windowLent bool // the borrower has the window itself, which must not be published over

	readerWaiting bool
	peerDone      bool // the peer has sent all that it will
	readShut      bool // Read gives EOF, and bytes that still come are dropped
}

func (s *Stream) unread() int { return s.backlog.length + s.receiver.Unread() }

// Read returns what has arrived, and waits only if nothing has.
func (s *Stream) Read(p []byte) (int, error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	if len(p) == 0 {
		return 0, s.checkOpen()
	}
	if err := s.awaitUnread(); err != nil {
		return 0, err
	}
	n := s.backlog.read(p)
	for n < len(p) && s.receiver.Unread() > 0 {
		copied := copy(p[n:], s.receiver.Oldest())
		s.receiver.Consume(copied)
		n += copied
	}
	s.growWindow(n)
	s.keepWindowOpen()
	s.pump()
	s.mu.Unlock()
	return n, nil
}

func (s *Stream) checkOpen() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errClosed
	}
	return nil
}

// awaitUnread returns with mu held if there are bytes to read, and else with an error.
func (s *Stream) awaitUnread() error {
	for {
		s.mu.Lock()
		ready, err := s.readable()
		if s.readerWaiting = !ready && err == nil; ready {
			return nil
		}
		if err != nil {
			s.keepWindowOpen() // it may have been left to this reader
			s.pump()
			s.mu.Unlock()
			return err
		}
		s.mu.Unlock()
		s.await(&s.reader)
	}
}

func (s *Stream) readable() (bool, error) {
	switch {
	case s.closed:
		return false, errClosed
	case s.reader.Expired():
		return false, errTimeout
	case s.borrower == Application:
		return false, errBorrowed
	case s.unread() > 0:
		return s.borrower == nobody, nil
	case s.peerDone || s.readShut:
		// C can send data after its shutdown, but an end once reported stays.
		s.readShut = true
		return false, io.EOF
	}
	return false, s.err
}

// keepWindowOpen frees a buffer for a peer that would otherwise wait for the
// application. A reader who is waiting will do that with one copy less.
func (s *Stream) keepWindowOpen() {
	if s.receiver.Full() && !s.readerWaiting && !s.windowLent && s.backlog.length+len(s.receiver.Oldest()) <= backlogLimit {
		s.spillOldest()
	}
}

func (s *Stream) spillOldest() {
	bytes := s.receiver.Oldest()
	s.backlog.write(bytes)
	s.receiver.Consume(len(bytes))
}

// discard drops up to count unread bytes.
func (s *Stream) discard(count int) {
	count -= s.backlog.drop(count)
	for count > 0 && s.receiver.Unread() > 0 {
		length := min(count, len(s.receiver.Oldest()))
		s.receiver.Consume(length)
		count -= length
	}
}

// discardUnread reports whether it dropped any bytes that nobody has seen.
func (s *Stream) discardUnread() bool {
	unread := s.unread()
	if s.windowLent && !s.released {
		s.moveWindow(spare{})
	}
	s.discard(unread)
	return unread > s.lent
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
