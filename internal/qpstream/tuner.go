package qpstream

import (
	"slices"

	"github.com/rdmaconn/rdmaconn/verbs"
)

// A tuner decides how much memory one direction has: its base window or ring, or a larger
// region while it streams. The socket's lock guards it. Its half calls it on the data path,
// and the registrar calls register.
type tuner struct {
	steps     []step
	access    verbs.Access
	fixed     bool // the user has chosen the size
	registrar *registrar
	moveTo    func(grown) // the half's

	grown
	load
	// retired regions are freed once the peer and the device are done with them.
	retired []retired
}

// grown is a region that replaces the base one. The zero value stands for that.
type grown struct {
	region Memory
	size   int
	onHeap bool
}

// load is what a direction has asked for since it last shrank.
type load struct {
	pressure    int    // bytes that have passed in large pieces
	movedAtTick uint64 // the direction's byte count, at the last idleTick
	// demand is the pressure for which a region is being registered, or 0. Clearing
	// it withdraws the request.
	demand   int
	wantHeap bool // a caller would work in the region itself
	noHeap   bool // but none of this size was to be had there
}

type retired struct {
	region Memory
	until  position // a ring is needed until this is confirmed
}

// maxPressure keeps the count of a direction that can grow no more from overflowing.
const maxPressure = 1 << 24

// strained reports whether so many bytes at once count toward growing.
func (t *tuner) strained(atOnce int) bool {
	return atOnce >= t.steps[len(t.steps)-1].piece || t.size == 0 && atOnce >= t.steps[0].piece
}

// grow asks for a region to replace the present one, if the bytes that have passed
// and those that are coming call for it. If there is none to be had, the stream
// goes on as it is and asks again later.
func (t *tuner) grow(coming int) {
	if t.fixed || t.demand > 0 || !t.registrar.socket.CanSend() {
		return
	}
	demand := t.pressure + coming
	if !t.wantHeap && !t.largerDue(demand) {
		return // as on nearly every call
	}
	due, likely := t.seek(demand, func(size int, onHeap bool) bool { return t.registrar.qp.CanAlloc(size, t.access, onHeap) })
	switch {
	case likely:
		t.pressure, t.demand = 0, demand
		t.registrar.request(t)
	case due:
		t.pressure = -coming
	}
}

func (t *tuner) largerDue(demand int) bool {
	for _, step := range t.steps {
		if step.size > t.size {
			return demand >= step.after
		}
	}
	return false
}

// seek calls take for each region that a demand calls for, the best first, until one
// is taken. It reports whether any was called for, and whether one was taken.
func (t *tuner) seek(demand int, take func(size int, onHeap bool) bool) (due, taken bool) {
	for _, step := range slices.Backward(t.steps) {
		larger := step.size > t.size
		if demand < step.after || !larger && (step.size < t.size || t.onHeap || t.noHeap || !t.wantHeap) {
			continue
		}
		if take(step.size, t.wantHeap) || larger && t.wantHeap && take(step.size, false) {
			return true, true
		}
		// Asking again would use up the pressure that the next step needs.
		due, t.noHeap = true, t.noHeap || !larger
	}
	return due, false
}

// register meets the demand, and reports whether the direction has moved. It needs both
// of the registrar's locks.
func (t *tuner) register(r *registrar) bool {
	asked, got := *t, grown{}
	if asked.demand > 0 && r.socket.CanSend() {
		r.command(func() {
			asked.seek(asked.demand, func(size int, onHeap bool) bool {
				got = grown{r.qp.TryAlloc(size, asked.access, onHeap), size, onHeap}
				return got.region != nil
			})
		})
	}
	wanted := t.demand > 0 && r.socket.CanSend()
	switch t.demand = 0; {
	case got.region != nil && wanted:
		t.moveTo(got)
		return true
	case got.region != nil:
		r.freeLater(got.region)
	case wanted:
		// The rest of one large write must not ask again and again.
		t.pressure, t.noHeap = t.pressure-asked.demand, asked.noHeap
	}
	return false
}

// replace retires the present region.
func (t *tuner) replace(with grown, until position) {
	if t.region != nil {
		t.retired = append(t.retired, retired{t.region, until})
	}
	if t.grown, t.noHeap = with, false; with.region == nil {
		t.load = load{}
	}
}

func (t *tuner) freeRetired(needed func(retired) bool) {
	t.retired = slices.DeleteFunc(t.retired, func(r retired) bool {
		if needed(r) {
			return false
		}
		t.registrar.freeLater(r.region)
		return true
	})
}

func (t *tuner) idleSinceTick(moved uint64) bool {
	idle := moved-t.movedAtTick < busyBytes
	t.movedAtTick = moved
	return idle
}

func (t *tuner) registered() int {
	total := t.size
	for _, r := range t.retired {
		total += len(r.region.Bytes())
	}
	return total
}
