package qpstream

import (
	"time"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// opening is an iwarpFramer's state until its first message has come. Two things make that
// time special. The dialler must speak first: bytes right behind the reply would fail its
// handshake. And what reaches siw while it is still accepting lies unread until more comes,
// so the dialler nudges it with empty writes.
type opening struct {
	dialled bool
	holding bool // requests stay in the batch
	heard   bool
	nudges  int
}

const (
	// The dialler nudges a silent peer after firstNudge, then ever more rarely, and
	// for the last time when it hears from that peer.
	firstNudge, maxNudges = 10 * time.Millisecond, 10
	// openingWait is how long the other end holds back for the dialler's first message.
	// C says nothing until its program does, but is past the handshake by then.
	openingWait = 2 * time.Second
)

// hello gives C's dialler, which does not nudge, no credits until our first grant. This
// way its data comes later, and is that nudge.
func (f *iwarpFramer) hello(hello rsocket.Hello) rsocket.Hello {
	if !f.dialled && !hello.Extended() {
		hello.Credits = 0
	}
	return hello
}

func (f *iwarpFramer) start() {
	if f.dialled {
		f.unlessHeard(firstNudge, f.keepNudging)
	} else {
		f.unlessHeard(openingWait, f.stopHolding)
	}
}

func (f *iwarpFramer) unlessHeard(wait time.Duration, act func()) {
	time.AfterFunc(wait, func() {
		f.stream.Lock()
		defer f.stream.Unlock()
		if !f.heard && f.stream.State() < socket.Stopping {
			act()
		}
	})
}

// firstHeard ends the opening. The peer has finished accepting by now, though it
// may not have when our last bytes came, so this nudge is the one that cannot miss.
func (f *iwarpFramer) firstHeard() {
	switch f.heard = true; {
	case f.stream.State() >= socket.Stopping:
	case f.dialled:
		f.nudge()
	default:
		f.stopHolding()
	}
}

func (f *iwarpFramer) keepNudging() {
	f.nudge()
	if f.nudges++; f.nudges < maxNudges-1 {
		f.unlessHeard(firstNudge<<f.nudges, f.keepNudging)
	}
}

func (f *iwarpFramer) nudge() {
	f.addWrite(f.stream.slot.BaseID()|fillerBit, verbs.SendRequest{})
	f.flushOrStop()
}

func (f *iwarpFramer) stopHolding() {
	f.holding = false
	f.flushOrStop()
}

func (f *iwarpFramer) flushOrStop() {
	if err := f.flush(); err != nil {
		f.stream.Stop(localFailure(err))
	}
}
