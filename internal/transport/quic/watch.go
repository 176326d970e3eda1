package quic

import "time"

const (
	defaultKeepAlive = 15 * time.Second
	// minPatience keeps a short keep-alive from taking a pause for a death.
	minPatience = 5 * time.Second

	ticksPerKeepAlive = 6
	ticksToProbe      = 2
	// ticksToGiveUp comes to 25 s by default, and the first tick can be 2.5 s late.
	ticksToGiveUp = 10
	// slowTick serves without keep-alive, and comes to TCP's 15 minutes.
	slowTick = 90 * time.Second
)

// A watch notices a peer that has gone. It counts ticks and not time, so a
// process that was itself stopped does not blame its peer.
type watch struct {
	ticker      *time.Timer
	tick        time.Duration
	probeIdle   bool
	heard       bool // since the last tick
	silentTicks int
	lastHeard   time.Time
	bouncing    bool // an ICMP error is waiting out bounceWait
}

func (w *watch) hear() { w.heard, w.lastHeard = true, time.Now() }

func (s *Stream) startWatch(keepAlive time.Duration) {
	if keepAlive == 0 {
		keepAlive = defaultKeepAlive
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tick, s.probeIdle, s.lastHeard = slowTick, keepAlive > 0, time.Now()
	if s.probeIdle {
		s.tick = max(keepAlive/ticksPerKeepAlive, 10*time.Millisecond)
	}
	s.ticker = time.AfterFunc(s.tick, func() {
		if !s.checkPeer() {
			s.hangUp(errVanished)
		}
	})
}

func (s *Stream) checkPeer() (alive bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over {
		return true
	}
	s.silentTicks++
	if s.heard || !s.probeIdle && s.theirs.taken == s.end() {
		s.heard, s.silentTicks = false, 0
	}
	if s.silentTicks >= max(ticksToGiveUp, int(minPatience/s.tick)) {
		return false
	}
	// On a slow path the peer's query is far behind its data, so answer unasked.
	s.due.status = s.due.status || s.ours != s.reported
	s.due.query = s.due.query || s.silentTicks >= ticksToProbe
	s.sender.Wake()
	s.ticker.Reset(s.tick)
	return true
}

// bounced takes ICMP's word that the peer's port is closed, unless the peer
// speaks meanwhile. If it is really gone, QUIC's next try bounces too.
func (s *Stream) bounced() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bouncing {
		return
	}
	s.bouncing = true
	before := s.lastHeard
	time.AfterFunc(bounceWait, func() {
		s.mu.Lock()
		silent := s.lastHeard.Equal(before)
		s.bouncing = false
		s.mu.Unlock()
		if silent {
			s.hangUp(errBounced)
		}
	})
}
