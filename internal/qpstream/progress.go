package qpstream

import (
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// progress posts all that is due and fits, with one doorbell for each batch. It needs the
// socket's lock, and ProgressAndUnlock runs it after every change.
func (s *Stream) progress() {
	out := &s.out
	if !s.ReaderWaiting() { // who would make room with one copy less
		s.in.keepWindowOpen()
	}
	if s.Is(socket.ShutWrite) || s.State() != socket.Established {
		out.stopMerging()
	}

	before := out.posted
	for s.CanSend() && out.queue.hasRoom() && s.queueNext() {
		continue
	}
	if out.queue.flush(); out.queue.err != nil {
		s.Stop(localFailure(out.queue.err))
	}
	if s.watchdog.asleep && !out.queue.idle() && s.CanSend() {
		s.wakeWatchdog()
	}
	// The bytes in a writer's way may also have left with no completion to follow.
	if out.posted != before || out.mayHaveRoom {
		out.mayHaveRoom = false
		s.WakeWriter()
	}

	staged := out.staged() > 0 && s.CanSend()
	s.watch.note(staged, &s.slot)
	if out.posted != before {
		out.stall.Note(false) // any stall that follows is a new one
	}
	out.stall.Note((staged || s.WriterWaiting() && s.CanSend()) && out.credits.Room() == 0)
	if len(out.tuner.retired)+len(s.in.tuner.retired) > 0 && s.State() < socket.Stopping {
		out.freeRetired()
		s.in.freeRetired()
	}
}

// queueNext adds the most pressing request to the batch, if any is due.
func (s *Stream) queueNext() bool {
	out := &s.out
	switch {
	case out.returnDue:
		out.returnDue = false
		out.add(messageRequest(rsocket.Returned), verbs.Segment{})
	case s.in.credits.UpdateDue():
		out.add(s.in.update())
	case len(s.mappings.changed) > 0:
		out.add(s.mappings.nextChange(out.queue.queued + 1))
	case out.queueStaged(), out.queueAsk():
	case s.State() != socket.Established && out.staged() == 0:
		// One message serves a close and a reset, since nothing else wakes C's reader. It
		// means that the stream is whole. If it is not, the peer gets just the hang-up.
		out.end(rsocket.Disconnect)
		s.SentGoodbye()
	case s.Is(socket.ShutWrite) && !out.ended && out.staged() == 0:
		out.end(rsocket.Shutdown)
	case s.keepAlive.probeDue || out.confirmationDue():
		s.keepAlive.probeDue = false
		// An empty write is acknowledged by the peer's device, unseen by the peer.
		out.add(verbs.SendRequest{Op: verbs.OpWrite, Flags: verbs.Signaled}, verbs.Segment{})
	default:
		return false
	}
	return true
}
