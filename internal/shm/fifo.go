package shm

import "sync/atomic"

// A fifo passes requests from whoever posts to whoever polls. Each of the two
// has a lock, but not the same one.
type fifo[T any] struct {
	pushed, popped atomic.Uint32
	items          [cellCount]T
}

func (f *fifo[T]) empty() bool { return f.pushed.Load() == f.popped.Load() }

// push reports whether there was room.
func (f *fifo[T]) push(item T) bool {
	at := f.pushed.Load()
	if at-f.popped.Load() == cellCount {
		return false
	}
	f.items[at%cellCount] = item
	f.pushed.Store(at + 1)
	return true
}

// pop must not be called on an empty fifo.
func (f *fifo[T]) pop() T {
	at := f.popped.Load()
	item := f.items[at%cellCount]
	f.popped.Store(at + 1)
	return item
}
