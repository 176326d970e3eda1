// Package shm connects processes of one user on one host, by a trunk over shared memory.
// docs/reference/protocol.md describes it.
//
// Two ends meet on an abstract Unix socket, over which the dialler passes a segment. That
// has a ring of bytes for each direction. The socket then only wakes an end that has stopped
// polling, and tells it when the other is gone.
//
// The peer can rewrite any of the segment at any time, so each end keeps its own counts,
// and a word of the peer's is read once and then checked.
//
// The lock of the queue comes after all of package trunk's and poller's.
package shm

import (
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/poller"
)

// shared is the process's poller, for as long as it has carriers.
var shared struct {
	sync.Mutex
	pool  *poller.Pool
	users int
}

func acquireSlot() (poller.Slot, error) {
	shared.Lock()
	defer shared.Unlock()
	if shared.pool == nil {
		shared.pool = poller.NewUnboundedPool(func() poller.CQ { return newQueue() })
	}
	slot, err := shared.pool.Reserve(1)
	if err == nil {
		shared.users++
	}
	return slot, err
}

func releaseSlot(slot *poller.Slot) {
	slot.Free()
	shared.Lock()
	defer shared.Unlock()
	if shared.users--; shared.users == 0 {
		_ = shared.pool.Close() // closing a queue cannot fail
		shared.pool = nil
	}
}
