package qpstream

import (
	"errors"

	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// The lower half of a request's ID has a send's ordinal, and these bits.
const (
	receiveBit verbs.RequestID = 1 << 16
	// fillerBit marks a request of the framer's own, whose success is of no interest.
	fillerBit verbs.RequestID = 1 << 31
)

// handler is a stream as the poller sees it. Whoever polls calls it, with the CQ's lock.
type handler struct{ *Stream }

func (s handler) Complete(completions []verbs.Completion) {
	s.Lock()
	defer s.ProgressAndUnlock()
	if s.State() == socket.Connecting {
		s.early = append(s.early, completions...) // bounded, since no receive is posted again
		return
	}
	s.complete(completions)
	s.tellUpper()
}

func (s handler) Fail(cause error) { s.fail(localFailure(cause)) }

// fail is for a caller who does not have the lock.
func (s *Stream) fail(failure error) {
	s.Lock()
	defer s.Unlock()
	s.Stop(failure)
}

func (s *Stream) complete(completions []verbs.Completion) {
	for i := range completions {
		switch c := &completions[i]; {
		case c.Status != verbs.Success:
			s.Stop(completionFailure(c.Status))
		case c.ID&receiveBit != 0:
			s.received(c)
		case c.ID&fillerBit == 0:
			s.sent(ordinal(c.ID))
		}
	}
	// Before progress, whose grants promise these receives.
	if s.State() < socket.Stopping {
		if err := s.in.queue.repost(); err != nil {
			s.Stop(localFailure(err))
		}
	}
	if s.out.noteCredits(); s.out.shrinking && s.State() < socket.Stopping {
		s.out.shrink()
	}
	s.out.mayHaveRoom = true
}

func (s *Stream) received(c *verbs.Completion) {
	buffer := s.in.queue.next()
	// Grants can follow C's disconnect, and nothing after a violation counts.
	if s.Err() != nil || s.PeerClosed() {
		return
	}
	s.Heard()
	if violation := s.framer.receive(c, buffer); violation != nil {
		s.ReceivedViolation(violation)
	}
}

var errStrayCompletion = errors.New("the device completed a request that was not outstanding")

// sent follows the completion of a request, and so of all before it.
func (s *Stream) sent(request ordinal) {
	queue := &s.out.queue
	if !queue.complete(request) {
		s.Stop(localFailure(errStrayCompletion))
		return
	}
	s.keepAlive.unanswered, s.watchdog.answered = 0, true
	s.Advanced()
	s.mappings.noteCleared(queue)
	if s.State() == socket.AwaitingAck && queue.idle() {
		s.framer.goodbyeCompleted()
	}
}
