package qpstream

import (
	"slices"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A stream gives its larger regions back when it is idle, or when a new one needs memory.

// onGrowth follows a direction's move to a larger region. It needs the lock.
func (s *Stream) onGrowth() {
	if s.shrinkTimer == nil {
		s.shrinkTimer = time.AfterFunc(idleTick, s.shrinkIfIdle)
	}
	s.out.mayHaveRoom = true
	s.tellUpper()
	s.progress()
}

func (s *Stream) shrinkIfIdle() {
	s.Lock()
	defer s.ProgressAndUnlock()
	if s.State() >= socket.Stopping {
		return
	}
	if s.in.tuner.idleSinceTick(s.in.received) {
		s.shrinkWindow()
	}
	if s.out.shrinking = false; s.out.tuner.idleSinceTick(uint64(s.out.written)) {
		s.out.shrink()
	}
	if s.in.tuner.region != nil || s.out.tuner.region != nil {
		s.shrinkTimer.Reset(idleTick)
	} else {
		s.shrinkTimer = nil
	}
}

func (s *Stream) shrinkWindow() {
	if s.in.shrink() && s.dialect.recalls() {
		s.in.credits.Recall()
	}
}

// reclaim reports whether more memory is on its way back.
func (s *Stream) reclaim() bool {
	s.Lock()
	defer s.Unlock()
	if s.State() >= socket.Stopping {
		return true
	}
	s.in.tuner.demand, s.out.tuner.demand = 0, 0
	s.shrinkWindow()
	s.out.shrink()
	s.progress()
	ringComing := s.out.tuner.region != nil || len(s.out.tuner.retired) > 0
	windowComing := slices.ContainsFunc(s.in.tuner.retired, func(r retired) bool { return s.dialect.recalls() || !s.in.inUse(r) })
	return s.registrar.running || ringComing || windowComing
}
