package mthca

import (
	"errors"
	"fmt"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A doorbell record is a count in our memory, which a mem-free adapter reads when
// it needs to, or when it has had to drop a doorbell.
type recordWords struct {
	count mlx.BE32
	// label is the queue's number and the record's kind, or zero if it is unused.
	label mlx.BE32
}

const (
	recordSize     = 8
	recordPageSize = 4096 // whatever the processor's is
	recordsInPage  = recordPageSize / recordSize
)

type recordKind uint32

const (
	recordConsumed recordKind = 1
	recordArm      recordKind = 2
	recordSends    recordKind = 3
	recordReceives recordKind = 4
	recordShared   recordKind = 5
)

// The ends of the table. Records that repeat a doorbell are packed at its front,
// and those that stand in for one at its back.
const (
	front = iota
	back
)

func (k recordKind) end() int {
	if k == recordArm || k == recordSends {
		return front
	}
	return back
}

type record struct {
	*recordWords
	kind     recordKind
	position int // from its end of the table

	// These are how the kernel knows it.
	page  uint64
	index uint32
}

func (r record) labelFor(number uint32) uint32 { return number<<8 | uint32(r.kind)<<5 }

// publishBoth is for the record whose two words change together.
func (w *recordWords) publishBoth(count, label uint32) {
	mmio.Publish64(uverbs.View[uint64](uverbs.Bytes(w)), joinWords(count, label))
}

// A recordTable is one array to the adapter, which the kernel makes of our pages
// as they come into use. A page keeps its place until the device is closed.
type recordTable struct {
	kernel    uverbs.Kernel
	pageLimit int

	mu   sync.Mutex
	ends [2]struct {
		pages [][]byte // from that end inwards
		taken occupancy
	}
}

// take returns a zeroed record, as near to its end as there is one.
func (t *recordTable) take(kind recordKind) (record, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	end := &t.ends[kind.end()]
	position := end.taken.lowestFree()
	if position/recordsInPage == len(end.pages) {
		page, err := t.newPage()
		if err != nil {
			return record{}, err
		}
		end.pages = append(end.pages, page)
	}
	end.taken.set(position)

	index, page := position, end.pages[position/recordsInPage]
	if kind.end() == back {
		index = t.pageLimit*recordsInPage - 1 - position
	}
	words := uverbs.View[recordWords](page[index%recordsInPage*recordSize:])
	return record{words, kind, position, uverbs.Address(page), uint32(index)}, nil
}

func (t *recordTable) newPage() ([]byte, error) {
	const gap = 2 // pages that keep the two ends apart, as the vendor leaves them
	if used := len(t.ends[front].pages) + len(t.ends[back].pages); used+gap >= t.pageLimit {
		return nil, fmt.Errorf("mthca: all %d pages of doorbell records are in use; each CQ and QP takes two of %d in a page", used, recordsInPage)
	}
	page, err := t.kernel.Alloc(recordPageSize)
	if err != nil {
		return nil, fmt.Errorf("mthca: allocating doorbell records: %w", err)
	}
	return page, nil
}

func (t *recordTable) release(r record) {
	r.publishBoth(0, 0)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ends[r.kind.end()].taken.unset(r.position)
}

func (t *recordTable) close() (err error) {
	for _, end := range t.ends {
		for _, page := range end.pages {
			err = errors.Join(err, t.kernel.Free(page))
		}
	}
	return err
}
