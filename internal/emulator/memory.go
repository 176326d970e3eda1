package emulator

import (
	"cmp"
	"os"
	"slices"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

var pageSize = uint64(os.Getpagesize())

// memory is what a host's process has allocated, and how much of it is pinned.
// It is on the Go heap, where the race detector sees it. An address is only ever
// looked up, so a wild one cannot reach anything else.
type memory struct {
	blocks        []*block // by address
	pinned, limit uint64
}

type block struct {
	start uint64
	bytes []byte
	pins  int
}

// A pin is a range of a block that the adapter may use.
type pin struct {
	block  *block
	bytes  []byte
	charge uint64
}

func wholePages(size uint64) uint64 { return (size + pageSize - 1) &^ (pageSize - 1) }

// Alloc implements uverbs.Kernel.
func (h *Host) Alloc(size int) ([]byte, error) {
	if size <= 0 {
		return nil, syscall.EINVAL
	}
	bytes := uverbs.NewPages(size)
	h.addBlock(bytes[:cap(bytes)])
	return bytes[:size:size], nil
}

func (h *Host) addBlock(bytes []byte) *block {
	b := &block{start: uverbs.Address(bytes), bytes: bytes}
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	at, _ := h.memory.search(b.start)
	h.memory.blocks = slices.Insert(h.memory.blocks, at, b)
	return b
}

// Adopt implements uverbs.Kernel.
func (h *Host) Adopt(memory []byte) (forget func()) {
	b := h.addBlock(memory)
	return func() {
		h.fabric.mu.Lock()
		defer h.fabric.mu.Unlock()
		h.memory.blocks = slices.DeleteFunc(h.memory.blocks, func(other *block) bool { return other == b })
	}
}

// Free implements uverbs.Kernel. As on Linux, pinned pages outlive it.
func (h *Host) Free(bytes []byte) error {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	at, found := h.memory.search(uverbs.Address(bytes))
	if !found {
		return syscall.EINVAL
	}
	if b := h.memory.blocks[at]; b.pins == 0 {
		// An access that is not ordered before this would be a fault on Linux.
		// Here it is a data race.
		clear(b.bytes)
	}
	h.memory.blocks = slices.Delete(h.memory.blocks, at, at+1)
	return nil
}

// MemlockLimit implements uverbs.Kernel.
func (h *Host) MemlockLimit() uint64 {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	return h.memory.limit
}

// SetMemlockLimit changes RLIMIT_MEMLOCK. What is pinned stays so.
func (h *Host) SetMemlockLimit(bytes uint64) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	h.memory.limit = bytes
}

func (m *memory) search(address uint64) (at int, found bool) {
	return slices.BinarySearchFunc(m.blocks, address, func(b *block, address uint64) int {
		return cmp.Compare(b.start, address)
	})
}

// within returns length bytes from address, if bytes, which are at start, have them.
func within(bytes []byte, start, address, length uint64) ([]byte, bool) {
	offset, size := address-start, uint64(len(bytes))
	if address < start || offset > size || length > size-offset {
		return nil, false
	}
	return bytes[offset : offset+length : offset+length], true
}

func (m *memory) locate(address, length uint64) (*block, []byte, error) {
	if length == 0 {
		return nil, nil, syscall.EINVAL
	}
	at, found := m.search(address)
	if !found {
		at--
	}
	if at >= 0 {
		b := m.blocks[at]
		if bytes, ok := within(b.bytes, b.start, address, length); ok {
			return b, bytes, nil
		}
	}
	return nil, nil, syscall.EFAULT
}

// pin charges for whole pages, even if they are pinned already, as Linux does.
func (m *memory) pin(address, length uint64) (pin, error) {
	b, bytes, err := m.locate(address, length)
	charge := wholePages(address%pageSize + length)
	switch {
	case err != nil:
		return pin{}, err
	case m.limit == 0:
		return pin{}, syscall.EPERM
	case m.pinned+charge > m.limit:
		return pin{}, syscall.ENOMEM
	}
	m.pinned += charge
	b.pins++
	return pin{b, bytes, charge}, nil
}

func (m *memory) unpin(p pin) {
	m.pinned -= p.charge
	p.block.pins--
}

// A pinner is the Pinner and the Regions of one object.
type pinner struct {
	file    *deviceFile
	rings   []pin
	records []*recordPage
	held    []*region
}

// A recordPage holds the doorbell records of several objects of one context.
type recordPage struct {
	pin
	users int
}

func (p *pinner) Pin(address uint64, size int) ([]byte, error) {
	ring, err := p.file.host.memory.pin(address, uint64(size))
	if err == nil {
		p.rings = append(p.rings, ring)
	}
	return ring.bytes, err
}

func (p *pinner) PinRecord(address uint64, size int) ([]byte, error) {
	start := address &^ (pageSize - 1)
	page := p.file.recordPages[start]
	if page == nil {
		pinned, err := p.file.host.memory.pin(start, pageSize)
		if err != nil {
			return nil, err
		}
		page = &recordPage{pin: pinned}
		p.file.recordPages[start] = page
	}
	page.users++
	p.records = append(p.records, page)
	record, ok := within(page.bytes, start, address, uint64(size))
	if !ok {
		return nil, syscall.EINVAL
	}
	return record, nil
}

func (p *pinner) Unpin(bytes []byte) {
	at := slices.IndexFunc(p.rings, func(ring pin) bool { return uverbs.Address(ring.bytes) == uverbs.Address(bytes) })
	if at >= 0 {
		p.file.host.memory.unpin(p.rings[at])
		p.rings = slices.Delete(p.rings, at, at+1)
	}
}

func (p *pinner) Hold(pd, key uint32, size int, writable bool) ([]byte, error) {
	ring, ok := p.Read(pd, key, 0, size)
	m := p.file.device.regions.entries[key]
	if !ok || m == nil || writable && m.access&localWrite == 0 {
		return nil, syscall.EINVAL
	}
	m.users++
	p.held = append(p.held, m)
	return ring, nil
}

func (p *pinner) Release(key uint32) {
	if at := slices.IndexFunc(p.held, func(m *region) bool { return m.key == key }); at >= 0 {
		p.held[at].users--
		p.held = slices.Delete(p.held, at, at+1)
	}
}

func (p *pinner) Read(pd, key uint32, address uint64, size int) ([]byte, bool) {
	owner := p.file.device.pds.entries[pd]
	if owner == nil {
		return nil, false
	}
	return owner.reach(key, address, uint32(size), 0)
}

func (p *pinner) release() {
	for _, ring := range p.rings {
		p.file.host.memory.unpin(ring)
	}
	for _, page := range p.records {
		if page.users--; page.users == 0 {
			p.file.host.memory.unpin(page.pin)
			delete(p.file.recordPages, uverbs.Address(page.bytes))
		}
	}
	for _, m := range p.held {
		m.users--
	}
	p.rings, p.records, p.held = nil, nil, nil
}
