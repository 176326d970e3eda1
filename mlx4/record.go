package mlx4

import (
	"fmt"
	"slices"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

// A doorbell record is a count in our memory that the adapter reads when it
// needs to. Advancing one costs no store to a register.
type recordWords struct {
	// count is how many receives have been posted, or CQEs consumed.
	count be32
	// arm repeats the last doorbell of a CQ.
	arm be32
}

// recordSize gives each record a cache line, since different processors write
// them.
const recordSize = line

type record struct {
	*recordWords
	page   *recordPage
	offset int
}

func (r record) address() uint64 { return uverbs.Address(r.page.memory[r.offset:]) }

type recordPage struct {
	memory []byte
	vacant []int // offsets
}

// A recordPool packs records into pages. The kernel pins a page once, however
// many records it holds.
type recordPool struct {
	kernel uverbs.Kernel

	mu   sync.Mutex
	open []*recordPage // those with a vacancy
}

// take returns a zeroed record.
func (p *recordPool) take() (record, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.open) == 0 {
		memory, err := p.kernel.Alloc(pageSize)
		if err != nil {
			return record{}, fmt.Errorf("mlx4: allocating doorbell records: %w", err)
		}
		page := &recordPage{memory: memory}
		for offset := pageSize - recordSize; offset >= 0; offset -= recordSize {
			page.vacant = append(page.vacant, offset)
		}
		p.open = append(p.open, page)
	}
	page := p.open[0]
	last := len(page.vacant) - 1
	offset := page.vacant[last]
	if page.vacant = page.vacant[:last]; last == 0 {
		p.open = slices.Delete(p.open, 0, 1)
	}
	words := uverbs.View[recordWords](page.memory[offset:])
	*words = recordWords{}
	return record{words, page, offset}, nil
}

// release takes back a record, if r is one, and frees a page with its last.
func (p *recordPool) release(r record) error {
	page := r.page
	if page == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	page.vacant = append(page.vacant, r.offset)
	switch len(page.vacant) {
	case 1:
		p.open = append(p.open, page)
	case pageSize / recordSize:
		p.open = slices.DeleteFunc(p.open, func(other *recordPage) bool { return other == page })
		return p.kernel.Free(page.memory)
	}
	return nil
}
