package trunk

import "time"

// alertTime outlasts a poller's standing by.
const alertTime = 25 * time.Millisecond

// An alertness has a listener's carrier polled for a while after a stream has come or gone. A confirm
// or the next open is then likely, and no caller waits for those. The trunk's lock guards it.
type alertness struct {
	timer      *time.Timer
	subscribed bool
}

func (t *listenerRole) stayAlert() {
	a := &t.alertness
	if t.state != active {
		return
	}
	if !a.subscribed {
		a.subscribed = true
		t.carrier.Subscribe()
	}
	if a.timer != nil {
		a.timer.Reset(alertTime)
		return
	}
	a.timer = time.AfterFunc(alertTime, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.relax()
	})
}

func (t *listenerRole) relax() {
	if a := &t.alertness; a.subscribed {
		a.subscribed = false
		a.timer.Stop()
		t.carrier.Unsubscribe()
	}
}
