package trunk

import (
	"runtime"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// protocol is a stream as its socket sees it. socket.Protocol says when each method is
// called, and which have the lock.
type protocol struct{ *Stream }

func (s protocol) Buffered() int { return s.unread.Len() }

func (s protocol) Receive(p []byte) int {
	n := s.unread.Take(p)
	s.consumed(n)
	return n
}

func (s protocol) Discard() { s.consumed(s.unread.Drop(s.unread.Len())) }

func (s protocol) Send(p []byte, offset int, _ bool) int {
	if out := &s.trunk.out; len(p) <= SmallWrite {
		out.caller, out.politeUntil = s.id, out.sent+politeSpan
	}
	if p = p[offset:]; len(p) > SmallWrite && !s.overdrawn && s.trunk.out.sending.first != nil {
		if s.burst -= len(p); s.burst < 0 {
			s.burst = 0
			return 0 // it waits for its turn
		}
	}
	return s.trunk.sendData(s.Stream, p, maxBody)
}

func (s protocol) Progress() {
	if s.Is(socket.ShutWrite) && !s.writeShut {
		s.writeShut = true
		s.owe(frameEOF)
	}
	s.noteResumed()
	s.noteWriter()
	s.trunk.progress()
}

// Confirm first takes in what has arrived: a peer that has closed drops what it is sent.
func (s protocol) Confirm() socket.Mark {
	if !s.Is(socket.Closed) {
		s.trunk.receive(nil, false)
	} else if s.trunk.out.ending.has(s.Stream) && !s.PeerClosed() {
		// Asked for before the final frame is flushed, its confirmation needs no further request.
		s.trunk.sendControl()
		s.trunk.carrier.Confirmed()
	}
	return socket.Mark{Position: s.lastData, Ended: s.Is(socket.ShutWrite)}
}

func (s protocol) Delivered(goal socket.Mark) (known bool, _ error) {
	if s.PeerClosed() {
		return true, nil // it has counted all the bytes
	}
	if goal.Ended {
		goal.Position = s.lastFrame
	}
	endOwed := s.owes.has(frameEOF) || s.owes.has(frameClose) || s.owes.has(frameReset) || s.forgotten && !s.endSent
	out, confirmed := &s.trunk.out, s.trunk.carrier.Confirmed()
	if (!goal.Ended || !endOwed) && confirmed >= goal.Position {
		return true, nil
	}
	if out.draining.first == nil {
		out.confirmed = confirmed // only more than this is progress
	}
	if !s.forgotten {
		out.draining.add(s.Stream)
	}
	return false, nil
}

func (s protocol) OnClose() {
	if s.unread.Drop(s.unread.Len()) > s.peeked || s.State() == socket.Aborting {
		s.finish(frameReset)
	} else {
		s.finish(frameClose)
	}
	s.giveBack()
}

// StalledSince is never: Write takes only what the peer has room for.
func (protocol) StalledSince() time.Time { return time.Time{} }

func (s protocol) Expedite() bool { return s.trunk.state != ended && s.trunk.carrier.Expedite() }

func (protocol) Settled(drained bool) bool { return drained }

// Release is not called, because nothing stops a stream: the trunk ends it.
func (protocol) Release() {}

func (s protocol) Poll() { s.trunk.carrier.Poll() }

func (s protocol) Wait(direction socket.Direction, waiter *socket.Waiter) {
	streaming := s.streaming.Load()
	if direction == socket.Writing || !streaming || !s.pull() {
		s.trunk.carrier.Wait(&s.policies[direction], waiter)
	}
	// A goroutine that moves bulk seldom parks, and one that it has woken is queued behind it.
	if woke := &s.trunk.wokeCaller; (streaming || direction == socket.Writing) && woke.Load() && woke.Swap(false) {
		runtime.Gosched()
	}
}

// pull takes from the carrier no more than the reader has room for, and reports whether
// it got any. A poll would take all, and the rest would be copied twice. What pull leaves
// is still news to the carrier.
func (s protocol) pull() bool {
	s.Lock()
	defer s.ProgressAndUnlock()
	before := s.received
	s.trunk.receive(s.Stream, true)
	return s.received != before
}

func (s protocol) AfterWrite()  { s.trunk.carrier.AfterWrite() }
func (s protocol) Subscribe()   { s.trunk.carrier.Subscribe() }
func (s protocol) Unsubscribe() { s.trunk.carrier.Unsubscribe() }
