package qpstream

import (
	"slices"
	"time"

	"github.com/rdmaconn/rdmaconn/verbs"
)

// growth is the memory that a stream has only while it streams.
type growth struct {
	in, out spare
	// shrunkAt is how many bytes had arrived when the window last shrank.
	shrunkAt uint64
	// retired regions are freed once the peer and the device are done with them.
	retired []retiree
	tick    *time.Timer // runs while either direction is grown
	ticking bool
}

// A spare is what stands in for the base window or the base ring.
type spare struct {
	region   Memory // nil unless the direction is grown
	size     int
	lendable bool
	// wantLendable is set by a caller who would work in the region itself.
	wantLendable bool
	unlendable   bool   // no lendable region of this size was to be had
	leaving      bool   // the ring shrinks as soon as it can
	pressure     int    // bytes that have passed in large pieces
	movedAtTick  uint64 // the direction's byte count, at the last tick
	// demand is the pressure for which a region is being registered, or 0. Clearing
	// it withdraws the request.
	demand int
}

// A growthPlan is how one direction grows.
type growthPlan struct {
	steps  []step
	access verbs.Access
}

var windowGrowth, ringGrowth = growthPlan{windowSteps, verbs.RemoteWrite}, growthPlan{ringSteps, 0}

type retiree struct {
	region Memory
	// A ring is needed until this is confirmed, and a window while the receiver uses it.
	until position
}

// seek calls take for each region that a demand calls for, the best first, until one
// is taken. It reports whether any was called for, and whether one was taken.
func (d *spare) seek(steps []step, demand int, take func(size int, lendable bool) bool) (due, taken bool) {
	for _, step := range slices.Backward(steps) {
		larger := step.size > d.size
		if demand < step.after || !larger && (step.size < d.size || d.lendable || d.unlendable || !d.wantLendable) {
			continue
		}
		if take(step.size, d.wantLendable) || larger && d.wantLendable && take(step.size, false) {
			return true, true
		}
		// Asking again would use up the pressure that the next step needs.
		due, d.unlendable = true, d.unlendable || !larger
	}
	return due, false
}

// grow asks for a region to replace the present one, if the bytes that have passed
// and those that are coming call for it. If there is none to be had, the stream
// goes on as it is and asks again later.
func (s *Stream) grow(d *spare, plan *growthPlan, coming int) {
	if d.demand > 0 {
		return
	}
	demand := d.pressure + coming
	due, likely := d.seek(plan.steps, demand, func(size int, lendable bool) bool { return s.pair.CanSpare(size, plan.access, lendable) })
	switch {
	case likely:
		d.pressure, d.demand = 0, demand
		s.startPinning()
	case due:
		d.pressure = -coming
	}
}

// register meets a direction's demand. It needs both locks.
func (s *Stream) register(d *spare, plan *growthPlan, moveTo func(spare)) {
	asked, grown := *d, spare{}
	if !s.silent {
		s.unlocked(func() {
			asked.seek(plan.steps, asked.demand, func(size int, lendable bool) bool {
				grown = spare{region: s.pair.Spare(size, plan.access, lendable), size: size, lendable: lendable}
				return grown.region != nil
			})
		})
	}
	wanted := d.demand > 0 && !s.silent
	switch d.demand = 0; {
	case grown.region == nil && wanted:
		// The rest of one large write must not ask again and again.
		d.pressure, d.unlendable = d.pressure-asked.demand, asked.unlendable
	case grown.region == nil:
	case !wanted:
		s.freeLater(grown.region)
	default:
		grown.wantLendable, grown.pressure, grown.movedAtTick = d.wantLendable, d.pressure, d.movedAtTick
		moveTo(grown)
		if s.pump(); s.writerWaiting {
			s.writer.Wake()
		}
	}
}

// strained reports whether so many bytes at once count toward growing.
func (d *spare) strained(steps []step, atOnce int) bool {
	return atOnce >= steps[len(steps)-1].piece || d.size == 0 && atOnce >= steps[0].piece
}

// growWindow counts bytes that the application has read, not those that have
// arrived, so that a peer alone cannot make us pin more.
func (s *Stream) growWindow(read int) {
	if !s.in.strained(windowSteps, read+s.unread()) || s.silent || s.shape.fixedWindow {
		return
	}
	// Older bytes do not count: the peer takes recalls without new data for a flood.
	arrived := int(min(s.counters.BytesReceived-s.shrunkAt, maxPressure))
	s.in.pressure = min(s.in.pressure+read, arrived)
	s.grow(&s.in, &windowGrowth, 0)
}

// maxPressure keeps the count of a direction that can grow no more from overflowing.
const maxPressure = 1 << 24

// growRing comes before bytes are staged, so that one large write is enough.
func (s *Stream) growRing(coming int) {
	if s.ringStrained(coming) && !s.shape.fixedRing {
		s.grow(&s.out, &ringGrowth, min(coming, maxPressure))
	}
}

func (s *Stream) ringStrained(coming int) bool {
	return s.out.strained(ringSteps, min(coming, maxPressure)+int(s.written-s.posted))
}

// moveWindow has later publications come from another region.
func (s *Stream) moveWindow(to spare) {
	s.replace(&s.in, to, 0)
	s.windowLent = false // the old region is never published again
	if to.region == nil {
		s.receiver.MoveTo(s.baseWindow())
	} else {
		s.receiver.MoveTo(windowOf(to.region, to.size))
	}
}

// moveRing leaves the old ring to the requests in flight, and to a borrower.
func (s *Stream) moveRing(to spare) {
	s.replace(&s.out, to, s.posted)
	s.ringLoan = nil
	// That frees the old ring, and gives a smaller one a completion to wait for.
	s.confirmUpTo = s.written

	old := s.ring
	if s.ring = s.baseRing(); to.region != nil {
		s.ring = ring{to.region, to.region.Bytes()[:to.size]}
	}
	for at := s.posted; at < s.written; {
		staged := old.run(at, int(s.written-at))
		at += position(copy(s.ring.run(at, len(staged)), staged))
	}
}

func (s *Stream) replace(d *spare, to spare, until position) {
	if d.region != nil {
		s.retired = append(s.retired, retiree{d.region, until})
	}
	if *d = to; to.region == nil || s.ticking {
		return
	}
	if s.ticking = true; s.tick == nil {
		s.tick = time.AfterFunc(idleTick, s.shrinkIfIdle)
	} else {
		s.tick.Reset(idleTick)
	}
}

func (s *Stream) freeRetired() {
	s.retired = slices.DeleteFunc(s.retired, func(r retiree) bool {
		if s.stopping || s.sends.confirmed.position < r.until || s.receiver.Uses(keyOf(r.region)) {
			return false
		}
		s.freeLater(r.region)
		return true
	})
}

func (s *Stream) shrinkIfIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping {
		return
	}
	if s.in.idleSinceTick(s.counters.BytesReceived) {
		s.shrinkWindow()
	}
	if s.out.leaving = false; s.out.idleSinceTick(uint64(s.written)) {
		s.shrinkRing()
	}
	s.pump()
	if s.ticking = s.in.region != nil || s.out.region != nil; s.ticking {
		s.tick.Reset(idleTick)
	}
}

func (d *spare) idleSinceTick(moved uint64) bool {
	idle := moved-d.movedAtTick < busyBytes
	d.movedAtTick = moved
	return idle
}

// reclaim gives up spare memory for the sake of a new connection. It reports
// whether more is on its way back.
func (s *Stream) reclaim() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping {
		return true
	}
	s.in.demand, s.out.demand = 0, 0
	s.shrinkWindow()
	s.shrinkRing()
	s.pump()
	// A ring comes back with a completion, but C keeps a window until it has filled it.
	coming := func(r retiree) bool { return s.extended || !s.receiver.Uses(keyOf(r.region)) }
	return s.pinning || s.out.region != nil || slices.ContainsFunc(s.retired, coming)
}

// shrinkWindow asks a peer of our own kind for the window back. C keeps what has
// been published until it has filled it.
func (s *Stream) shrinkWindow() {
	// Unread bytes will move to the backlog, which has its limit.
	if s.in.region == nil || s.unread() > backlogLimit {
		return
	}
	s.moveWindow(spare{})
	s.shrunkAt = s.counters.BytesReceived
	if s.extended {
		s.receiver.Recall()
	}
}

// shrinkRing reports whether the base ring is in use. If the unconfirmed bytes do
// not fit there yet, it hurries them on.
func (s *Stream) shrinkRing() bool {
	switch {
	case s.out.region == nil:
	case s.written-s.sends.confirmed.position <= position(s.shape.ringSize):
		s.moveRing(spare{})
	default:
		s.confirmUpTo, s.urgent, s.out.leaving = s.written, s.written, true
	}
	return s.out.region == nil
}
