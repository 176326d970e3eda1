package emulator

import "time"

// An alarm calls ring under the fabric's lock. It can ring early, or after
// stop, so ring must look for itself at what is due, and set the alarm again.
type alarm struct {
	fabric *Fabric
	ring   func()
	timer  *time.Timer
	at     time.Time // zero unless it is set
}

// set has the alarm ring no later than at.
func (a *alarm) set(at time.Time) {
	if a.fabric.closed || !a.at.IsZero() && !at.Before(a.at) {
		return
	}
	a.at = at
	if a.timer != nil {
		a.timer.Reset(time.Until(at))
		return
	}
	a.timer = time.AfterFunc(time.Until(at), func() {
		a.fabric.mu.Lock()
		defer a.fabric.mu.Unlock()
		a.at = time.Time{}
		a.ring()
	})
}

func (a *alarm) stop() {
	a.at = time.Time{}
	if a.timer != nil {
		a.timer.Stop()
	}
}

// pending reports whether at is still to come, and if so sets the alarm for it.
// The zero time is past, and costs no look at the clock.
func (a *alarm) pending(at time.Time) bool {
	if at.IsZero() || time.Until(at) <= 0 {
		return false
	}
	a.set(at)
	return true
}
