package quic

import (
	"cmp"
	"context"
	"net"
	"time"
)

// life is how far a stream is on its way to the end.
//
// The end that closes sends a goodbye after its data. The other answers once it
// has all of that in its own buffer, and only then does the first hang up: to
// close a QUIC connection is to drop what is in flight, and what is unread.
type life struct {
	closed              bool // by the application
	readShut, writeShut bool
	sentEOF             bool // or it is due
	peerEOF             bool
	peerGone            bool // it has said goodbye
	wroteInVain         bool
	overdue             bool // Close has given up waiting; see overduePeers
	over                bool // nothing more is sent or taken
	released            bool // the QUIC connection and the socket are given up too

	// err is what Write gives, and Read after the last byte.
	err error

	linger   *time.Timer
	progress chan struct{} // made when somebody waits for it to be closed
}

// end is the position that the peer reaches by taking everything.
func (s *Stream) end() uint64 {
	if s.sentEOF {
		return s.written + 1
	}
	return s.written
}

// CloseWrite sends EOF after all that has been written.
func (s *Stream) CloseWrite() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	if !s.writeShut && !s.peerGone {
		s.sentEOF, s.due.eof = true, true
	}
	s.writeShut = true
	s.wakeAll()
	return nil
}

// CloseRead makes Read give io.EOF, and drops whatever the peer sends.
func (s *Stream) CloseRead() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	s.readShut = true
	s.free(s.incoming.length)
	s.incoming = buffer{}
	s.reader.Wake()
	return nil
}

// Close wakes Read and Write. Written bytes are still delivered: Close waits
// briefly for that, and the stream goes on in the background. If bytes from the
// peer are unread, it gets a reset in place of the EOF.
func (s *Stream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	unread := s.incoming.length > 0
	s.markClosed()
	if !s.peerGone && !s.over {
		if unread {
			s.due.reset = true
		} else {
			s.sentEOF, s.due.close = true, true
		}
		s.lingerFor(lingerLimit)
	}
	if since, overdue := overduePeers.since(s.peer); overdue && !s.lastHeard.After(since) {
		return nil
	}

	// Even with nothing written: after an exit, no kernel would send the goodbye,
	// or the answer to the peer's.
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	if s.await(ctx, func() bool { return s.released }) != nil && !s.over {
		s.overdue = true
		overduePeers.add(s.peer)
	}
	return nil
}

// Reset drops what is in flight, and gives up the socket at once.
func (s *Stream) Reset() {
	s.mu.Lock()
	s.markClosed()
	s.mu.Unlock()
	s.hangUp(errReset)
}

func (s *Stream) markClosed() {
	s.closed, s.incoming = true, buffer{}
	s.reader.Set(time.Time{})
	s.writer.Set(time.Time{})
	s.wakeAll()
}

// Drain waits until the peer's process has all that was written before the
// call, and the EOF if there is one. It also works after Close.
func (s *Stream) Drain(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	written, end := s.written, s.end()
	if s.theirs.taken < end && !s.closed { // a goodbye gets an answer anyway
		s.due.query = true
		s.sender.Wake()
	}
	if err := s.await(ctx, func() bool { return s.theirs.taken >= end || s.peerGone || s.over }); err != nil {
		return err
	}
	switch {
	case s.theirs.taken >= end, s.peerGone && s.theirs.taken >= written:
		return nil
	case s.err != nil:
		return s.err
	}
	return errBrokenPipe
}

// await lets go of the lock while it waits.
func (s *Stream) await(ctx context.Context, done func() bool) error {
	for !done() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if s.progress == nil {
			s.progress = make(chan struct{})
		}
		progress := s.progress
		s.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	return nil
}

// peerLeft answers the peer's goodbye. Nothing else is worth sending any more.
func (s *Stream) peerLeft() {
	if s.peerGone {
		return
	}
	s.peerGone, s.outgoing, s.due = true, buffer{}, due{goodbye: true}
	s.lingerFor(hangUpWait)
}

func (s *Stream) lingerFor(limit time.Duration) {
	if s.linger == nil {
		s.linger = time.AfterFunc(limit, func() { s.hangUp(errLingered) })
	} else {
		s.linger.Reset(limit)
	}
}

// fail keeps the first failure. What follows a goodbye is none.
func (s *Stream) fail(failure *brokenError) {
	if failure != nil && s.err == nil && !s.peerGone {
		s.err = failure
	}
}

// hangUp ends the QUIC connection, and keeps only unread bytes and the outcome.
// Every caller returns after the socket has been given up.
func (s *Stream) hangUp(failure *brokenError) {
	s.hangingUp.Do(func() {
		s.mu.Lock()
		s.fail(failure)
		code := codeFinished
		if failure != nil && !s.peerGone {
			code = cmp.Or(failure.code, codeReset)
		}
		s.over, s.outgoing = true, buffer{}
		s.ticker.Stop()
		if s.linger != nil {
			s.linger.Stop()
		}
		if s.overdue {
			overduePeers.remove(s.peer)
		}
		s.wakeAll()
		s.mu.Unlock()

		_ = s.conn.CloseWithError(code, "") // it never fails
		s.release()

		s.mu.Lock()
		defer s.mu.Unlock()
		s.released = true
		s.wakeAll()
	})
}

func (s *Stream) wakeAll() {
	s.reader.Wake()
	s.writer.Wake()
	s.sender.Wake()
	if s.progress != nil {
		close(s.progress)
		s.progress = nil
	}
}
