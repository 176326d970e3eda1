package tcp

import (
	"cmp"
	"syscall"
	"time"
)

// retransmitLimit is how long Linux's 15 retransmissions take. A peer that has no room is probed
// meanwhile, and its answers renew that.
const retransmitLimit, windowProbeInterval = 925 * time.Second, 15 * time.Second

// expectAnswer comes before something is sent. The silence of an idle peer does not count
// towards retransmitLimit.
func (s *socket) expectAnswer() {
	if s.outstanding() == 0 {
		s.heard = time.Now()
	}
}

// watch probes a peer that is silent, and gives up on one that stays so.
func (s *socket) watch() {
	idle, interval, limit := s.keepAlive.Idle, s.keepAlive.Interval, s.keepAlive.SilenceLimit()
	if s.outstanding() > 0 {
		idle, interval, limit = windowProbeInterval, windowProbeInterval, cmp.Or(s.userTimeout, retransmitLimit)
	}
	if !s.established || s.ended || limit == 0 {
		return
	}
	giveUp, nextProbe := s.heard.Add(limit), s.heard.Add(idle)
	if s.probed.After(s.heard) {
		nextProbe = s.probed.Add(interval)
	}
	switch {
	case expired(giveUp):
		s.end(syscall.ETIMEDOUT)
	case expired(nextProbe):
		s.probed = time.Now()
		s.send(segment{kind: probe})
		s.watch()
	default:
		s.setTimer(nextProbe)
		s.setTimer(giveUp)
	}
}

// setTimer has deliver and watch called no later than at. Each sets it again if need be.
func (s *socket) setTimer(at time.Time) {
	if s.host.network.closed || !s.timerAt.IsZero() && !at.Before(s.timerAt) {
		return
	}
	s.stopTimer()
	s.timerAt = at
	s.timer = time.AfterFunc(time.Until(at), func() {
		defer s.host.lock()()
		s.stopTimer()
		s.deliver()
		s.watch()
	})
}

func (s *socket) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
	}
	s.timer, s.timerAt = nil, time.Time{}
}
