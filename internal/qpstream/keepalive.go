package qpstream

import (
	"syscall"
	"time"
)

const (
	defaultKeepAlive = 15 * time.Second
	// answerLimit is well beyond a device's own retries. It catches a queue pair
	// that has died without a completion or an event.
	answerLimit = 30 * time.Second
)

var errNoAnswer = &brokenError{errno: syscall.ETIMEDOUT, cause: "the device has neither completed nor failed a request"}

// keepAlive gives an idle queue pair, which would notice nothing, a request to fail.
type keepAlive struct {
	period     time.Duration
	timer      *time.Timer
	probeDue   bool
	unanswered time.Duration // counted in ticks, so that a pause of ours is not held against the peer
}

func (s *Stream) startKeepAlive(period time.Duration) {
	if period == 0 {
		period = defaultKeepAlive
	}
	if period > 0 {
		s.keepAlive = keepAlive{period: period, timer: time.AfterFunc(period, s.keepAliveTick)}
	}
}

func (s *Stream) keepAliveTick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	alive := &s.keepAlive
	switch {
	case s.silent:
		return
	case !s.sends.signalPending():
		alive.probeDue = true
		s.pump()
	// C may have no receive posted, for as long as its application is away.
	case alive.unanswered >= answerLimit && s.extended:
		s.stop(errNoAnswer)
		return
	}
	alive.unanswered += alive.period
	alive.timer.Reset(alive.period)
}
