package qpstream

import (
	"time"

	"github.com/rdmaconn/rdmaconn/internal/counters"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// protocol is a stream as its socket sees it. socket.Protocol says when each method is
// called, and which have the lock.
type protocol struct{ *Stream }

func (s protocol) Buffered() int        { return s.in.unread() }
func (s protocol) Receive(p []byte) int { return s.in.read(p) }
func (s protocol) Discard()             { s.in.discardAll() }

func (s protocol) Send(p []byte, offset int, more bool) int {
	return s.out.write(p[offset:], len(p) > smallWrite, more)
}

func (s protocol) Progress() { s.progress() }

func (s protocol) Confirm() socket.Mark {
	s.out.hurry()
	return socket.Mark{Position: s.out.written, Ended: s.Is(socket.ShutWrite)}
}

func (s protocol) Delivered(goal socket.Mark) (known bool, _ error) {
	// A peer that has closed in good order says no more, so its word is taken.
	return s.out.queue.hasConfirmed(goal) || s.PeerClosed(), nil
}

func (s protocol) OnClose() {
	s.mappings.dropAll()
	s.in.discardAll()
	if s.keepAlive.timer == nil && s.CanSend() { // nothing else would end a wait for a dead peer
		s.keepAlive.start(socket.DefaultKeepAlive, s.keepAliveTick)
	}
}

func (s protocol) StalledSince() time.Time { return s.out.stall.Since() }
func (protocol) Expedite() bool            { return false }

func (s protocol) Settled(drained bool) bool { return drained || s.out.written == 0 }

func (s protocol) Release() {
	s.stopWatching()
	s.release()
	if s.counted {
		counters.Unregister(s.Stream)
	}
	s.Lock()
	held := s.hangUpHeld
	if s.Unlock(); held != nil {
		<-held
	}
	_ = s.hangUp() // the outcome is settled, and nobody is left to tell
}

func (s protocol) Poll() {
	s.qp.Wake()
	s.slot.Drain()
}

func (s protocol) Wait(direction socket.Direction, waiter *socket.Waiter) {
	s.qp.Wake()
	s.slot.Wait(&s.policies[direction], waiter)
}

func (s protocol) AfterWrite() {
	if !s.watch.some.Load() {
		return
	}
	s.slot.TryPoll() // what they wait for may have come
	if s.watch.unattended() {
		s.Lock()
		defer s.Unlock()
		s.watch.attend(&s.slot)
	}
}

func (s protocol) Subscribe()   { s.slot.Subscribe() }
func (s protocol) Unsubscribe() { s.slot.Unsubscribe() }
