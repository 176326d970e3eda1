package quic

import (
	"cmp"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// protocol is a stream as its socket sees it.
//
// The end that closes sends a goodbye after its data. The other answers once it
// has all of that in its own buffer, and only then does the first hang up: to
// close a QUIC connection is to drop what is in flight, and what is unread.
type protocol struct {
	*Stream
	socket.Unpolled
}

func (s protocol) Buffered() int { return s.incoming.Len() }

func (s protocol) Receive(p []byte) int {
	n := s.incoming.Take(p)
	s.free(n)
	return n
}

func (s protocol) Discard() { s.free(s.incoming.Drop(s.incoming.Len())) }

func (s protocol) Send(p []byte, offset int, _ bool) int {
	n := min(len(p)-offset, int(s.theirs.freed+s.peerWindow-s.written))
	s.outgoing.Append(p[offset:][:n])
	s.written += uint64(n)
	return n
}

func (s protocol) Progress() {
	// Also after a failure, so that Drain asks for an EOF that cannot leave.
	if s.Is(socket.ShutWrite) && !s.ended && !s.Is(socket.Closed) && !s.PeerGone() {
		s.ended, s.due.eof = true, true
	}
	if s.State() == socket.Aborting {
		s.Stop(socket.ErrReset)
	}
	if s.outgoing.Len() > 0 || s.due != (due{}) {
		s.sender.Wake()
	}
}

func (s protocol) Confirm() socket.Mark {
	if s.theirs.taken < s.end() && !s.Is(socket.Closed) { // a goodbye gets an answer anyway
		s.due.query = true
	}
	return socket.Mark{Position: socket.Position(s.written), Ended: s.ended}
}

func (s protocol) Delivered(goal socket.Mark) (known bool, _ error) {
	switch taken := socket.Position(s.theirs.taken); {
	case taken > goal.Position, taken == goal.Position && (!goal.Ended || s.PeerGone()):
		return true, nil
	case s.PeerGone():
		return true, cmp.Or(s.Err(), socket.ErrBrokenPipe)
	}
	return false, nil
}

// OnClose has a reset wait behind the written bytes, as a goodbye does.
func (s protocol) OnClose() {
	switch unread := s.incoming.Drop(s.incoming.Len()); {
	case s.State() != socket.Established:
	case unread > 0:
		s.due.reset = true
	default:
		s.ended, s.due.close = true, true
	}
}

func (protocol) StalledSince() time.Time { return time.Time{} }
func (protocol) Expedite()               {}

// Settled waits even with nothing written: after an exit, no kernel would send the
// goodbye, or the answer to the peer's.
func (s protocol) Settled(bool) bool { return s.State() == socket.Released }

func (s protocol) Release() {
	s.Lock()
	code := codeFinished
	if s.StopCause() != nil && !s.PeerGone() {
		code = codeOf(s.StopCause())
	}
	s.outgoing = socket.Buffer{}
	s.keepAlive.timer.Stop()
	s.sender.Wake()
	s.Unlock()

	_ = s.conn.CloseWithError(code, "") // it never fails
	s.release()

	s.Lock()
	defer s.Unlock()
	s.Finish()
	close(s.released)
}
