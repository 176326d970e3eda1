package shm

import "sync/atomic"

// A fifo passes requests from whoever posts to whoever polls. Each of the two
// has a lock, but not the same one.
type fifo[T any] struct {
	pushed, popped atomic.Uint32
	items          []T // as many as a power of two
}

func (f *fifo[T]) init(depth int) { f.items = make([]T, powerOfTwo(depth)) }

func (f *fifo[T]) item(at uint32) *T { return &f.items[at&uint32(len(f.items)-1)] }

func (f *fifo[T]) empty() bool { return f.pushed.Load() == f.popped.Load() }

// push reports whether there was room.
func (f *fifo[T]) push(item T) bool {
	at := f.pushed.Load()
	if at-f.popped.Load() == uint32(len(f.items)) {
		return false
	}
	*f.item(at) = item
	f.pushed.Store(at + 1)
	return true
}

// pop must not be called on an empty fifo.
func (f *fifo[T]) pop() T {
	at := f.popped.Load()
	item := *f.item(at)
	f.popped.Store(at + 1)
	return item
}
