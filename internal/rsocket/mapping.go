package rsocket

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"syscall"
	"time"
)

const (
	// MappingSize is the size of an entry in the table of mappings.
	MappingSize = 8 + DescriptorSize
	// MaxMappings is the largest table that a Hello counts entry by entry, and the
	// most entries that we use of a peer's.
	MaxMappings = 128
)

// A Mapping is a buffer that the other end may write at will, under the offsets
// from Offset on.
type Mapping struct {
	Offset int64
	Buffer
}

// Encode writes the entry in the byte order of the table's owner.
func (m Mapping) Encode(raw []byte, order binary.ByteOrder) {
	order.PutUint64(raw, uint64(m.Offset))
	m.encode(raw[8:], order)
}

// DecodeMapping reads an entry of our own table, and checks nothing.
func DecodeMapping(raw []byte) Mapping {
	return Mapping{int64(binary.LittleEndian.Uint64(raw)), decodeBuffer(raw[8:], binary.LittleEndian)}
}

// End is the first offset beyond the mapping.
func (m Mapping) End() int64 { return m.Offset + int64(m.Length) }

// A Target is a mapping of the peer's.
type Target struct {
	Mapping
	Entry int
}

// Targets are the peer's mappings, the newest first: C never says that it has
// unmapped a buffer, so an older one at the same offsets may be gone.
type Targets []*Target

// Add takes in an entry that the peer has announced. It is decoded once and kept, since the
// peer can rewrite the table at any time.
func (t *Targets) Add(entry int, table []byte) error {
	if entries := len(table) / MappingSize; entry >= entries {
		return Violation(fmt.Sprintf("it mapped entry %d of a table of %d", entry, entries))
	}
	return t.Put(entry, table[entry*MappingSize:])
}

// Put is Add for an entry that has come alone.
func (t *Targets) Put(entry int, raw []byte) error {
	m := DecodeMapping(raw)
	if err := checkRange("its mapping", m.Address, uint64(m.Length)); err != nil {
		return err
	}
	if m.Offset < 0 || m.End() < 0 {
		return Violation(fmt.Sprintf("its mapping of %d bytes at offset %d is outside the offsets", m.Length, m.Offset))
	}
	t.Remove(entry)
	*t = slices.Insert(*t, 0, &Target{m, entry})
	return nil
}

// Remove reports whether the entry was mapped.
func (t *Targets) Remove(entry int) bool {
	before := len(*t)
	*t = slices.DeleteFunc(*t, func(target *Target) bool { return target.Entry == entry })
	return len(*t) < before
}

// Find returns the mapping that has all of a range, or nil.
func (t Targets) Find(offset int64, length int) *Target {
	for _, target := range t {
		if offset >= target.Offset && offset < target.End() && int64(length) <= target.End()-offset {
			return target
		}
	}
	return nil
}

// What Map, Unmap and WriteAt fail with.
var (
	ErrNotMapped = errors.New("the peer has no such mapping")
	ErrUnmapped  = errors.New("the buffer has been unmapped already")
	ErrEnded     = fmt.Errorf("%w: the connection has ended", syscall.EPIPE)
)

// UnmapWait is how long a peer has to stop writing to a buffer. Our notice and its answer may
// each take a request and its seven retries, and its timeout is unknown to us, so the longest.
const UnmapWait = 2 * 8 * 2150 * time.Millisecond

// CheckMapping checks the arguments of Map.
func CheckMapping(offset int64, size int) error {
	const maxSize = 1 << 30
	if size < 1 || size > maxSize {
		return fmt.Errorf("a mapping of %d bytes; the range is 1 to %d", size, maxSize)
	}
	if last := math.MaxInt64 - int64(size); offset < 0 || offset > last {
		return fmt.Errorf("a mapping at offset %d; the range is 0 to %d", offset, last)
	}
	return nil
}

// CheckApart fails if a new mapping would overlap this one.
func (m Mapping) CheckApart(offset int64, size int) error {
	if offset < m.End() && m.Offset < offset+int64(size) {
		return fmt.Errorf("%d bytes at offset %d overlap the mapping of %d at %d", size, offset, m.Length, m.Offset)
	}
	return nil
}

// TableFull is the error of a Map for which a table of so many entries has none free.
func TableFull(entries int) error {
	return fmt.Errorf("%w: the peer takes %d mappings at once (its Config.PeerMappings, or RDMA_IOMAPSIZE in C)", syscall.ENOBUFS, entries)
}

// A MappedBuffer is what Map gives.
type MappedBuffer interface {
	Bytes() []byte
	Offset() int64
	Unmap() error
}
