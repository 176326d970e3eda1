// Package mmio stores to a device's registers and orders accesses to the memory
// that the device shares.
//
// Neither copy nor sync/atomic will do for that. The first fixes no width or
// order. The second reads the register on amd64, where its store is an exchange,
// and on arm64 orders accesses only among processors.
//
// Values are stored in the processor's byte order.
package mmio

import (
	"bytes"
	"encoding/binary"
)

const (
	// LineSize is how many bytes a processor combines into one write.
	LineSize = 64
	// WordSize is the width of each store of BurstWords.
	WordSize = 8
)

// A Page is a mapping of registers. It is never read. Its methods may run
// concurrently, and panic on a range outside it, so check with Holds any offset
// that comes from the kernel.
type Page struct {
	memory  []byte
	onStore func(offset int, stored []byte)
}

// NewPage wraps a mapping. onStore is nil for a real device. An emulated one is
// called after each store or burst, on the caller's goroutine, with a copy of
// the bytes that it may keep.
func NewPage(memory []byte, onStore func(offset int, stored []byte)) *Page {
	return &Page{memory: memory[:len(memory):len(memory)], onStore: onStore}
}

// Holds says whether a register of this size can be at the offset: inside the
// page, and aligned to its size.
func (p *Page) Holds(offset, size int) bool {
	return offset >= 0 && size > 0 && offset <= len(p.memory)-size && offset%size == 0
}

// Store32 writes an uncached register, after all earlier stores to rings.
func (p *Page) Store32(offset int, value uint32) {
	store32(p.at(offset, 4), value)
	if p.onStore != nil {
		p.report32(offset, value)
	}
}

// Store64 is Store32 for a register that must get its 64 bits in one store.
func (p *Page) Store64(offset int, value uint64) {
	store64(p.at(offset, 8), value)
	if p.onStore != nil {
		p.report64(offset, value)
	}
}

// StoreCombined32 is Store32 for a write-combined page. The store has left the
// processor's buffer on return.
func (p *Page) StoreCombined32(offset int, value uint32) {
	storeCombined32(p.at(offset, 4), value)
	if p.onStore != nil {
		p.report32(offset, value)
	}
}

// StoreCombined64 is Store64 for a write-combined page.
func (p *Page) StoreCombined64(offset int, value uint64) {
	storeCombined64(p.at(offset, 8), value)
	if p.onStore != nil {
		p.report64(offset, value)
	}
}

// Burst copies whole lines to a write-combined page in ascending order, after
// all earlier stores, and flushes them.
func (p *Page) Burst(offset int, lines []byte) {
	if len(lines) == 0 || (offset|len(lines))%LineSize != 0 {
		panic("mmio: a burst is not made of whole lines")
	}
	burstLines(p.at(offset, len(lines)), &lines[0], len(lines))
	if p.onStore != nil {
		p.onStore(offset, bytes.Clone(lines))
	}
}

// BurstWords copies whole words to a write-combined page, from the start of a
// line. It flushes after every line and at the end, so that the lines arrive in
// order.
func (p *Page) BurstWords(offset int, words []byte) {
	if len(words) == 0 || len(words)%WordSize != 0 || offset%LineSize != 0 {
		panic("mmio: a burst is not made of whole words from the start of a line")
	}
	burstWords(p.at(offset, len(words)), &words[0], len(words))
	if p.onStore != nil {
		p.onStore(offset, bytes.Clone(words))
	}
}

// at does the bounds check that the assembly lacks. Taking the address of an
// element does not read it.
func (p *Page) at(offset, size int) *byte {
	_ = &p.memory[offset+size-1]
	return &p.memory[offset]
}

// The reports hold the caller's value, not the page's: another goroutine may
// have stored to the same register since.

func (p *Page) report32(offset int, value uint32) {
	p.onStore(offset, binary.NativeEndian.AppendUint32(nil, value))
}

func (p *Page) report64(offset int, value uint64) {
	p.onStore(offset, binary.NativeEndian.AppendUint64(nil, value))
}
