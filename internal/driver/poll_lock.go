package driver

import "sync"

// A PollLock is the lock under which a CQ is polled. A back end takes it to clean
// the CQ, or to change its tables, when a QP or SRQ is made, reset or destroyed.
// It never holds it across a command, which can take a card over a second.
//
// The zero value is for a CQ that only one goroutine uses.
type PollLock struct{ Mutex *sync.Mutex }

// Hold keeps polls away until release is called.
func (l PollLock) Hold() (release func()) {
	if l.Mutex == nil {
		return func() {}
	}
	l.Mutex.Lock()
	return l.Mutex.Unlock
}
