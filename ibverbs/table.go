//go:build linux && (amd64 || arm64)

package ibverbs

import (
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A table names the objects that package verbs knows only by a handle. Unlike the
// kernel's handles these are not soon used again, so a stale one finds nothing.
type table[T any] struct {
	mu      sync.RWMutex
	objects map[uverbs.Handle]*T
	last    uverbs.Handle
}

func (t *table[T]) add(object *T) uverbs.Handle {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.objects == nil {
		t.objects = map[uverbs.Handle]*T{}
	}
	t.last++
	for t.last == 0 || t.objects[t.last] != nil { // only once it has wrapped
		t.last++
	}
	t.objects[t.last] = object
	return t.last
}

func (t *table[T]) get(handle uverbs.Handle) *T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.objects[handle]
}

// remove waits for those who hold the lock to read, and destroys the object outside it.
// If that fails, the handle is good again.
func (t *table[T]) remove(handle uverbs.Handle, destroy func(*T) error) error {
	t.mu.Lock()
	object := t.objects[handle]
	delete(t.objects, handle)
	t.mu.Unlock()

	err := destroy(object)
	if err != nil {
		t.mu.Lock()
		t.objects[handle] = object
		t.mu.Unlock()
	}
	return err
}
