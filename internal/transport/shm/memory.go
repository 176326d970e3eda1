package shm

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/verbs"
)

const (
	// optionalLimit bounds the optional memory of all streams together.
	optionalLimit = 256 << 20
	// An optional region must leave room for headroom more of its size, so that
	// a few large ones cannot starve many small ones.
	headroom = 64
)

var optionalInUse atomic.Int64

// A region is a QP's memory: a part of the arena if the peer may write it, and
// otherwise on the heap.
type region struct {
	bytes    []byte
	key      verbs.LocalKey
	shared   bool
	start    int // in the arena
	optional bool
}

func (r *region) Bytes() []byte { return r.bytes }

func (r *region) Segment(offset, length int) verbs.Segment {
	return verbs.Segment{Address: uint64(offset), Length: uint32(length), Key: r.key}
}

// Remote has a key that protects nothing: the peer can write the whole arena.
func (r *region) Remote(offset int) verbs.Remote {
	return verbs.Remote{Address: uint64(r.start + offset), Key: verbs.RemoteKey(r.key)}
}

func wholePages(size int) int {
	page := os.Getpagesize()
	return (size + page - 1) / page * page
}

// regions are the memory of one QP. One call at a time changes them, beside posts.
type regions struct {
	arena []byte
	// list has the shared ones in the order of their places. It is replaced, never edited.
	list    atomic.Pointer[[]*region]
	lastKey verbs.LocalKey
}

func (m *regions) all() []*region {
	if list := m.list.Load(); list != nil {
		return *list
	}
	return nil
}

var errArenaFull = errors.New("the shared segment has no room for another window")

func (m *regions) Alloc(size int, access verbs.Access) (qpstream.Memory, error) {
	return m.alloc(size, access)
}

func (m *regions) alloc(size int, access verbs.Access) (*region, error) {
	m.lastKey++
	r, index := &region{key: m.lastKey, shared: access&verbs.RemoteWrite != 0}, len(m.all())
	if r.shared {
		if r.start, index = m.firstGap(size); r.start+size > len(m.arena) {
			return nil, errArenaFull
		}
		r.bytes = m.arena[r.start:][:size:size]
		if err := populate(m.pagesOf(r)); err != nil {
			discard(m.pagesOf(r))
			return nil, err
		}
	} else {
		r.bytes = make([]byte, size)
	}
	list := slices.Insert(slices.Clone(m.all()), index, r)
	m.list.Store(&list)
	return r, nil
}

// firstGap returns a place in the arena, perhaps beyond its end, and one in the list.
func (m *regions) firstGap(size int) (start, index int) {
	for i, r := range m.all() {
		if !r.shared {
			continue
		}
		if start+size <= r.start {
			return start, i
		}
		start = r.start + wholePages(len(r.bytes))
	}
	return start, len(m.all())
}

func (m *regions) pagesOf(r *region) []byte { return m.arena[r.start:][:wholePages(len(r.bytes))] }

var errNoMappings = fmt.Errorf("%w: shm has no direct placement, since shared pages cannot be closed to the peer", errors.ErrUnsupported)

func (m *regions) AllocOnHeap(int, verbs.Access) (qpstream.Memory, error) { return nil, errNoMappings }

func (m *regions) CanAlloc(size int, access verbs.Access, onHeap bool) bool {
	return canAlloc(optionalInUse.Load()+int64(size), size, access, onHeap)
}

// canAlloc has no windows on the heap, because the heap cannot be shared.
func canAlloc(inUse int64, size int, access verbs.Access, onHeap bool) bool {
	return (!onHeap || access&verbs.RemoteWrite == 0) && inUse+headroom*int64(size) <= optionalLimit
}

func (m *regions) TryAlloc(size int, access verbs.Access, onHeap bool) qpstream.Memory {
	if canAlloc(optionalInUse.Add(int64(size)), size, access, onHeap) {
		if r, err := m.alloc(size, access); err == nil {
			r.optional = true
			return r
		}
	}
	optionalInUse.Add(-int64(size))
	return nil
}

func (m *regions) Free(memory qpstream.Memory) error {
	freed := memory.(*region) // alloc made it
	list := slices.DeleteFunc(slices.Clone(m.all()), func(r *region) bool { return r == freed })
	m.list.Store(&list)
	m.giveBack(freed)
	return nil
}

func (m *regions) giveBack(r *region) {
	if !r.optional {
		return
	}
	optionalInUse.Add(-int64(len(r.bytes)))
	if r.shared {
		discard(m.pagesOf(r))
	}
}

func (m *regions) freeAll() {
	for _, r := range m.all() {
		m.giveBack(r)
	}
	m.list.Store(nil)
	m.arena = nil
}

// resolve returns the bytes of a request that has one segment, or none.
func (m *regions) resolve(segments []verbs.Segment) ([]byte, error) {
	if len(segments) == 0 {
		return nil, nil
	}
	for _, r := range m.all() {
		if r.key != segments[0].Key || len(segments) > 1 {
			continue
		}
		if bytes, inside := within(r.bytes, segments[0].Address, int(segments[0].Length)); inside {
			return bytes, nil
		}
	}
	return nil, fmt.Errorf("a request has %d segments, or one outside the QP's memory", len(segments))
}

func within(bytes []byte, offset uint64, length int) (_ []byte, inside bool) {
	if offset > uint64(len(bytes)) || uint64(length) > uint64(len(bytes))-offset {
		return nil, false
	}
	return bytes[offset:][:length], true
}
