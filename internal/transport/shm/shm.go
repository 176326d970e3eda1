// Package shm connects streams between processes of one user on one host, over
// queue pairs in shared memory. docs/reference/protocol.md describes it.
//
// Two ends meet on an abstract Unix socket, over which the dialler passes a
// segment. Each half of the segment is one end's inbox: a ring of cells, which
// stands for a receive queue, and an arena, which holds that end's windows. A
// sender does the device's work itself. The socket then only wakes an end that
// has stopped polling, and tells it when the other is gone.
//
// The peer can rewrite any of the segment at any time, so a word of it is read
// once and then checked.
//
// A completion queue's lock comes after all of package qpstream's and poller's.
package shm

import (
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/poller"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
)

// shared is the process's pool, for as long as it has listeners or connections.
var shared struct {
	sync.Mutex
	pool  *qpstream.Pool
	users int
}

func acquirePool() *qpstream.Pool {
	shared.Lock()
	defer shared.Unlock()
	if shared.users++; shared.users == 1 {
		shared.pool = qpstream.NewPool(poller.NewUnboundedPool(func() poller.CQ { return newQueue() }))
	}
	return shared.pool
}

func releasePool() {
	shared.Lock()
	defer shared.Unlock()
	if shared.users--; shared.users == 0 {
		_ = shared.pool.Close() // closing a queue cannot fail
		shared.pool = nil
	}
}
