package socket

// Write returns when the protocol has all of p. On an error, the count is exactly what
// it has taken.
func (s *Socket) Write(p []byte) (int, error) {
	s.BeginWrite()
	defer s.EndWrite()
	return s.WriteLocked(p, false)
}

// WriteBuffers is one Write of all the buffers, one after another.
func (s *Socket) WriteBuffers(buffers [][]byte) (total int64, err error) {
	for len(buffers) > 0 && len(buffers[len(buffers)-1]) == 0 {
		buffers = buffers[:len(buffers)-1]
	}
	s.BeginWrite()
	defer s.EndWrite()
	if len(buffers) == 0 {
		_, err = s.WriteLocked(nil, false)
	}
	for i := 0; i < len(buffers) && err == nil; i++ {
		if i > 0 {
			s.mu.Unlock() // the reader and the poller get a turn
			s.mu.Lock()
		}
		var n int
		n, err = s.WriteLocked(buffers[i], i < len(buffers)-1)
		total += int64(n)
	}
	return total, err
}

// BeginWrite takes the writer's turn, and the lock.
func (s *Socket) BeginWrite() {
	s.Writer.Lock()
	s.mu.Lock()
}

// EndWrite sends what was written, and undoes BeginWrite.
func (s *Socket) EndWrite() {
	s.ProgressAndUnlock()
	s.protocol.AfterWrite()
	s.Writer.Unlock()
}

// CancelWrite is EndWrite for a caller who has written nothing.
func (s *Socket) CancelWrite() {
	s.mu.Unlock()
	s.Writer.Unlock()
}

// WriteLocked is Write between BeginWrite and EndWrite. More is as in Protocol.Send.
func (s *Socket) WriteLocked(p []byte, more bool) (total int, _ error) {
	for {
		taken, err := s.send(p, total, more)
		switch total += taken; {
		case err != nil || total == len(p):
			return total, err
		case taken == 0:
			s.unsent = p[total:]
			s.WaitWritable()
			if total, s.unsent = len(p)-len(s.unsent), nil; total == len(p) {
				return total, nil
			}
		default:
			s.ProgressAndUnlock() // this piece leaves, and the reader and the poller get a turn
			s.mu.Lock()
		}
	}
}

func (s *Socket) send(p []byte, offset int, more bool) (int, error) {
	switch err := s.Writable(); {
	case err != nil:
		return 0, err
	case s.PeerClosed():
		return s.writeAfterPeerClosed(p, offset)
	case len(p) == 0 || s.state >= Stopping: // the cause of a stop is on its way
		return 0, nil
	}
	return s.protocol.Send(p, offset, more), nil
}

// writeAfterPeerClosed lets one write succeed, as TCP does, which learns only from the
// answer to it. TLS counts on that for its closing alert.
func (s *Socket) writeAfterPeerClosed(p []byte, offset int) (int, error) {
	const socketBuffer = 64 << 10
	if s.lost || offset > 0 || len(p) > socketBuffer {
		return 0, ErrBrokenPipe
	}
	s.lost = len(p) > 0
	return len(p), nil
}

// Writable returns what a write would fail with, or nil. It needs the lock.
func (s *Socket) Writable() error {
	if err := s.CheckWrite(); err != nil {
		return err
	}
	return s.Err()
}

// WaitWritable lets go of the lock until there may be room. It follows BeginWrite.
func (s *Socket) WaitWritable() {
	s.writerWaiting = true
	s.ProgressAndUnlock()
	s.protocol.Wait(Writing, s.Writer.Waiter)
	s.mu.Lock()
	s.writerWaiting = false
}

// Unsent returns the rest of a blocked Write. A protocol may take from it when there is
// room, which spares the writer a wake-up for each piece. It needs the lock.
func (s *Socket) Unsent() []byte {
	if s.Is(ShutWrite) || s.Writer.Expired() {
		return nil
	}
	return s.unsent
}

// Took says that the protocol has taken so much of that. It needs the lock.
func (s *Socket) Took(n int) {
	if s.unsent = s.unsent[n:]; len(s.unsent) == 0 {
		s.Writer.Wake()
	}
}

// WriterWaiting reports whether a writer is blocked. It needs the lock.
func (s *Socket) WriterWaiting() bool { return s.writerWaiting }

// WakeWriter says that there may be room. It needs the lock.
func (s *Socket) WakeWriter() {
	if s.writerWaiting {
		s.Writer.Wake()
	}
}
