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
	heard       uint64 // grows with all that arrives
	heardAtTick uint64
	silentTicks int
	bouncing    bool            // an ICMP error is waiting out bounceWait
	solicited   socket.Position // where the latest dial's frame ends
	soliciting  bool            // a dial is waiting out answerWait
}

func newKeepAlive(period time.Duration) keepAlive {
	if period < 0 {
		return keepAlive{tick: slowTick}
	}
	return keepAlive{probeIdle: true, tick: max(cmp.Or(period, socket.DefaultKeepAlive)/ticksPerKeepAlive, 10*time.Millisecond)}
}

func (c *carrier) keepAliveTick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return
	}
	k := &c.keepAlive
	k.silentTicks++
	if k.heard != k.heardAtTick || !k.probeIdle && c.out.confirmed == c.out.end() {
		k.heardAtTick, k.silentTicks = k.heard, 0
	}
	if k.silentTicks >= max(ticksToGiveUp, int(minPatience/k.tick)) {
		c.stop(errVanished)
		return
	}
	if k.silentTicks >= ticksToProbe {
		c.out.queryDue = true
		c.sender.Wake()
	}
	k.timer.Reset(k.tick)
}

// Solicit keeps dials from waiting for keep-alive. If another host has taken the server's
// address, its stateless resets have another key, and the old trunk meets only silence.
func (c *carrier) Solicit() {
	c.keepAlive.solicited = c.out.end()
	c.watchAnswer()
}

func (c *carrier) watchAnswer() {
	k := &c.keepAlive
	if k.soliciting {
		return
	}
	k.soliciting = true
	before := k.heard
	time.AfterFunc(max(answerWait, 8*c.conn.ConnectionStats().SmoothedRTT), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		switch k.soliciting = false; {
		case c.closed || c.handler == nil || c.out.confirmed >= k.solicited:
		case k.heard == before:
			c.handler.Unanswered()
		default:
			c.watchAnswer()
		}
	})
}

// bounced takes ICMP's word that the peer's port is closed, unless the peer
// speaks meanwhile. If it is really gone, QUIC's next try bounces too.
func (c *carrier) bounced() {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := &c.keepAlive
	if k.bouncing {
		return
	}
	k.bouncing = true
	before := k.heard
	time.AfterFunc(bounceWait, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		// A carrier that has not started has nobody to tell.
		if k.bouncing = false; k.heard == before && c.handler != nil {
			c.stop(errBounced)
		}
	})
}
