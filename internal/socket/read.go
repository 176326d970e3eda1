package socket

import "io"

// Read returns what has arrived, and waits only if nothing has. It gives bytes or an
// error, never both.
func (s *Socket) Read(p []byte) (int, error) {
	s.Reader.Lock()
	defer s.Reader.Unlock()
	if len(p) == 0 {
		return 0, s.CheckOpen()
	}
	s.mu.Lock()
	defer s.ProgressAndUnlock()
	if filled, err := s.waitReadable(p); filled > 0 || err != nil {
		return filled, err
	}
	return s.protocol.Receive(p), nil
}

// waitReadable lets go of the lock until there are bytes to read, or an error, or the
// protocol has put some in p.
func (s *Socket) waitReadable(p []byte) (filled int, _ error) {
	for filled == 0 {
		if ready, err := s.readable(); ready || err != nil {
			return 0, err
		}
		s.readerWaiting, s.readerRoom = true, p
		s.mu.Unlock()
		s.protocol.Wait(Reading, s.Reader.Waiter)
		s.mu.Lock()
		filled = len(p) - len(s.readerRoom)
		s.readerWaiting, s.readerRoom = false, nil
	}
	return filled, nil
}

// Fill gives a blocked reader bytes that no unread ones precede, which saves a copy. It
// needs the lock, and returns how many fitted.
func (s *Socket) Fill(bytes []byte) int {
	n := copy(s.readerRoom, bytes)
	if s.readerRoom = s.readerRoom[n:]; n > 0 {
		s.Reader.Wake()
	}
	return n
}

// ReaderHasRoom reports whether Fill would take any. It needs the lock.
func (s *Socket) ReaderHasRoom() bool { return len(s.readerRoom) > 0 }

func (s *Socket) readable() (bool, error) {
	switch err := s.CheckRead(); {
	case err != nil:
		return false, err
	case s.peeker == Callback:
		return false, ErrPeeking
	case s.protocol.Buffered() > 0:
		return s.peeker == noPeeker, nil
	case s.peerEOF || s.Is(ShutRead):
		s.Shut(ShutRead) // C can send data after its shutdown, but an end once reported stays
		return false, io.EOF
	}
	return false, s.err
}

// ReaderWaiting reports whether a reader is blocked. It needs the lock.
func (s *Socket) ReaderWaiting() bool { return s.readerWaiting }

// WakeReader says that bytes have arrived. It needs the lock.
func (s *Socket) WakeReader() {
	if s.readerWaiting {
		s.Reader.Wake()
	}
}

// Readable reports whether Read would return at once. Bytes that the peer has seen
// acknowledged count.
func (s *Socket) Readable() bool {
	s.protocol.Poll()
	s.mu.Lock()
	defer s.mu.Unlock()
	ready, err := s.readable()
	return ready || err != nil
}

// A Peeker is whoever is using unread bytes where they lie.
type Peeker uint8

// The peekers.
const (
	noPeeker Peeker = iota
	// Copier passes the bytes on, and a read waits its turn.
	Copier
	// Callback is the program's, and could be that very reader, so a read fails.
	Callback
)

// BeginPeek waits as Read does, and calls expose with the lock held. Unless it fails,
// it keeps other reads out until EndPeek.
func (s *Socket) BeginPeek(by Peeker, expose func()) error {
	s.Reader.Lock()
	defer s.Reader.Unlock()
	s.mu.Lock()
	if _, err := s.waitReadable(nil); err != nil {
		s.ProgressAndUnlock() // a full window may have been left to this reader
		return err
	}
	defer s.mu.Unlock()
	s.peeker = by
	expose()
	return nil
}

// EndPeek needs the lock.
func (s *Socket) EndPeek() {
	s.peeker = noPeeker
	s.WakeReader()
}
