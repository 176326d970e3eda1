package trunk

import (
	"net"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

var errProbesUnanswered = &socket.Error{Errno: syscall.ETIMEDOUT, Cause: "the peer's host has not answered the connection's keep-alive"}

// A keepAlive lets one stream give up on a vanished peer sooner than its carrier does. As on TCP
// the peer's host answers, by acknowledging the probe, so a process that is stopped loses nothing.
// The trunk's lock guards it.
type keepAlive struct {
	net.KeepAliveConfig
	timer  *time.Timer
	probes int // unanswered
	// These are as the last tick has found them.
	frames    uint64
	confirmed socket.Position
}

// ChangeKeepAlive implements netconn.Tunable.
func (s *Stream) ChangeKeepAlive(change func(*net.KeepAliveConfig)) {
	s.Lock()
	defer s.Unlock()
	if s.finishing() {
		return
	}
	if s.keepAlive == nil {
		s.keepAlive = &keepAlive{KeepAliveConfig: s.trunk.options.KeepAlive, timer: time.AfterFunc(time.Hour, s.keepAliveTick)}
	}
	k := s.keepAlive
	change(&k.KeepAliveConfig)
	k.probes, k.frames = 0, s.trunk.in.frames
	// The carrier sees to the settings that the trunk was made with.
	if k.timer.Stop(); k.Enable && k.KeepAliveConfig != s.trunk.options.KeepAlive && s.trunk.options.KeepAlive.Idle > 0 {
		k.timer.Reset(k.Idle)
	}
}

func (s *Stream) keepAliveTick() {
	s.Lock()
	defer s.ProgressAndUnlock()
	t, k := s.trunk, s.keepAlive
	if s.finishing() || !k.Enable {
		return
	}
	confirmed := t.carrier.Confirmed()
	answered := t.in.frames != k.frames || k.probes > 0 && confirmed != k.confirmed
	k.frames, k.confirmed = t.in.frames, confirmed
	switch {
	case answered, confirmed < s.lastData: // as on TCP, bytes on their way have a time limit of their own
		k.probes = 0
	case k.probes == 0:
		if confirmed < t.out.sent || s.probe() {
			k.probes = 1
		}
	case t.carrier.Expedite(), k.probes < k.Count, t.info.NoticesSilence:
		k.probes++
	default:
		s.GiveUp(errProbesUnanswered)
		s.finish(frameReset)
		return
	}
	if k.probes == 0 {
		k.timer.Reset(k.Idle)
	} else {
		k.timer.Reset(k.Interval)
	}
}

// probe sends a grant of nothing, if there is room.
func (s *Stream) probe() (sent bool) {
	if sent = s.trunk.roomForControl(); sent {
		s.trunk.sendFor(s, frameWindow, 0, nil)
		s.trunk.progress()
		s.trunk.carrier.Confirmed() // which asks for the acknowledgement
	}
	return sent
}
