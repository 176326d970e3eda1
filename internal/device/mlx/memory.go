package mlx

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

var pageSize = os.Getpagesize()

// A Record is a doorbell record: two counts in our memory that the adapter reads
// when it needs to. Advancing one costs no store to a register.
type Record [2]BE32

// The words of a record.
const (
	// ReceivesPosted is in the record of a queue pair or an SRQ.
	ReceivesPosted = 0
	// Consumed is in the record of a CQ.
	Consumed = 0
	// LastArm repeats the last doorbell of a CQ.
	LastArm = 1
)

// recordStride gives each record a cache line, since different processors write
// them.
const recordStride = 64

// Memory is what one CQ, QP or SRQ shares with the adapter. The kernel pins it
// when it makes the object.
type Memory struct {
	Rings  []byte
	Record *Record // or nil

	page   *recordPage
	offset int
}

// RecordAddress is 0 if there is no record.
func (m Memory) RecordAddress() uint64 {
	if m.page == nil {
		return 0
	}
	return uverbs.Address(m.page.memory[m.offset:])
}

type recordPage struct {
	memory []byte
	vacant []int // offsets
}

// An Allocator serves one device. It packs records into pages: the kernel pins a
// page once, however many records it holds.
type Allocator struct {
	Kernel uverbs.Kernel

	mu   sync.Mutex
	open []*recordPage // those with a vacancy
}

// AllocRings returns zeroed pages, and no record.
func (a *Allocator) AllocRings(size int) (Memory, error) {
	rings, err := a.Kernel.Alloc(RoundUp(size, pageSize))
	if err != nil {
		return Memory{}, fmt.Errorf("allocating %d bytes of rings: %w", size, err)
	}
	return Memory{Rings: rings}, nil
}

// Alloc is AllocRings with a zeroed record.
func (a *Allocator) Alloc(size int) (Memory, error) {
	m, err := a.AllocRings(size)
	if err != nil {
		return Memory{}, err
	}
	if m.page, m.offset, err = a.takeRecord(); err != nil {
		return Memory{}, errors.Join(fmt.Errorf("allocating doorbell records: %w", err), a.Kernel.Free(m.Rings))
	}
	m.Record = uverbs.View[Record](m.page.memory[m.offset:])
	*m.Record = Record{}
	return m, nil
}

// Free takes back what either has returned.
func (a *Allocator) Free(m Memory) error {
	if m.page == nil {
		return a.Kernel.Free(m.Rings)
	}
	return errors.Join(a.Kernel.Free(m.Rings), a.releaseRecord(m.page, m.offset))
}

func (a *Allocator) takeRecord() (page *recordPage, offset int, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.open) == 0 {
		page = &recordPage{}
		if page.memory, err = a.Kernel.Alloc(pageSize); err != nil {
			return nil, 0, err
		}
		for offset := pageSize - recordStride; offset >= 0; offset -= recordStride {
			page.vacant = append(page.vacant, offset)
		}
		a.open = append(a.open, page)
	}
	page = a.open[0]
	last := len(page.vacant) - 1
	offset = page.vacant[last]
	if page.vacant = page.vacant[:last]; last == 0 {
		a.open = slices.Delete(a.open, 0, 1)
	}
	return page, offset, nil
}

// releaseRecord frees a page with its last record.
func (a *Allocator) releaseRecord(page *recordPage, offset int) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	page.vacant = append(page.vacant, offset)
	switch len(page.vacant) {
	case 1:
		a.open = append(a.open, page)
	case pageSize / recordStride:
		a.open = slices.DeleteFunc(a.open, func(other *recordPage) bool { return other == page })
		return a.Kernel.Free(page.memory)
	}
	return nil
}
