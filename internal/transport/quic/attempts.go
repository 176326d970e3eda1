package quic

import (
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// attempts are the dials under way. When a server answers a handshake, that earns more time
// for all which are waiting for it, and not just for the one that began it.
type attempts struct {
	mu    sync.Mutex
	byKey map[trunkKey]*attemptGroup
}

type attemptGroup struct {
	members  map[*transport.Attempt]struct{}
	answered bool // of the handshake that is under way
}

func (as *attempts) join(key trunkKey, attempt transport.Attempt) (leave func()) {
	as.mu.Lock()
	defer as.mu.Unlock()
	if as.byKey == nil {
		as.byKey = map[trunkKey]*attemptGroup{}
	}
	group := as.byKey[key]
	if group == nil {
		group = &attemptGroup{members: map[*transport.Attempt]struct{}{}}
		as.byKey[key] = group
	}
	if group.members[&attempt] = struct{}{}; group.answered {
		reportAnswer(attempt)
	}
	return func() {
		as.mu.Lock()
		defer as.mu.Unlock()
		if delete(group.members, &attempt); len(group.members) == 0 {
			delete(as.byKey, key)
		}
	}
}

func (as *attempts) setAnswered(key trunkKey, answered bool) {
	as.mu.Lock()
	defer as.mu.Unlock()
	group := as.byKey[key]
	if group == nil {
		return
	}
	if group.answered = answered; answered {
		for attempt := range group.members {
			reportAnswer(*attempt)
		}
	}
}

func reportAnswer(attempt transport.Attempt) {
	attempt.Waiting(errStalled)
	attempt.Heard()
}
