package quic

import (
	"cmp"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

const (
	// minPatience keeps a short keep-alive from taking a pause for a death.
	minPatience = 5 * time.Second

	ticksPerKeepAlive = 6
	ticksToProbe      = 2
	// ticksToGiveUp comes to 25 s by default, and the first tick can be 2.5 s late.
	ticksToGiveUp = 10
	// slowTick serves without keep-alive, and comes to TCP's 15 minutes.
	slowTick = 90 * time.Second
)

// keepAlive notices a peer that has gone. It counts ticks and not time, so a
// process that was itself stopped does not blame its peer.
type keepAlive struct {
	timer       *time.Timer
	tick        time.Duration
	probeIdle   bool
	heard       uint64 // counts frames
	heardAtTick uint64
	silentTicks int
	bouncing    bool // an ICMP error is waiting out bounceWait
}

func (s *Stream) hear() {
	s.keepAlive.heard++
	s.Heard()
}

func (s *Stream) startKeepAlive(period time.Duration) {
	k := &s.keepAlive
	if k.tick, k.probeIdle = slowTick, period >= 0; k.probeIdle {
		k.tick = max(cmp.Or(period, socket.DefaultKeepAlive)/ticksPerKeepAlive, 10*time.Millisecond)
	}
	k.timer = time.AfterFunc(k.tick, s.keepAliveTick)
}

func (s *Stream) keepAliveTick() {
	s.Lock()
	defer s.ProgressAndUnlock()
	if s.stopped() {
		return
	}
	k := &s.keepAlive
	k.silentTicks++
	if k.heard != k.heardAtTick || !k.probeIdle && s.theirs.taken == s.end() {
		k.heardAtTick, k.silentTicks = k.heard, 0
	}
	if k.silentTicks >= max(ticksToGiveUp, int(minPatience/k.tick)) {
		s.Stop(errVanished)
		return
	}
	// On a slow path the peer's query is far behind its data, so answer unasked.
	s.due.status = s.due.status || s.ours != s.reported
	s.due.query = s.due.query || k.silentTicks >= ticksToProbe
	k.timer.Reset(k.tick)
}

// bounced takes ICMP's word that the peer's port is closed, unless the peer
// speaks meanwhile. If it is really gone, QUIC's next try bounces too.
func (s *Stream) bounced() {
	s.Lock()
	defer s.Unlock()
	k := &s.keepAlive
	if k.bouncing {
		return
	}
	k.bouncing = true
	before := k.heard
	time.AfterFunc(bounceWait, func() {
		s.Lock()
		defer s.Unlock()
		if k.bouncing = false; k.heard == before {
			s.Stop(errBounced)
		}
	})
}
