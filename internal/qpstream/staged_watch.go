package qpstream

import (
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/poller"
)

// A stagedWatch sees to bytes that a writer has left in the ring. They wait for a
// completion, so the event loop must be polling if no caller is. It changes under the
// socket's lock, and a writer on its way out reads it without.
type stagedWatch struct {
	some       atomic.Bool
	subscribed atomic.Bool
}

func (s *stagedWatch) unattended() bool { return s.some.Load() && !s.subscribed.Load() }

func (s *stagedWatch) attend(slot *poller.Slot) {
	if s.unattended() {
		s.subscribed.Store(true)
		slot.Subscribe()
	}
}

// note follows every progress, and stores only a change.
func (s *stagedWatch) note(some bool, slot *poller.Slot) {
	if some == s.some.Load() {
		return
	}
	if s.some.Store(some); !some && s.subscribed.Swap(false) {
		slot.Unsubscribe()
	}
}
