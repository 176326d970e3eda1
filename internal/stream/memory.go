package stream

import (
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// memory is the registered memory that a stream always has, until it is released.
type memory struct {
	// shared is what the peer can write: the base window, then our table.
	shared Memory
	// private holds the base ring, the receive slots, then descriptors being sent.
	private Memory

	table, slots, scratch []byte
	ring                  ring // the one in use
}

const (
	slotsAt   = baseRing
	scratchAt = slotsAt + queueDepth*slotSize
)

func allocMemory(pair Pair) (m memory, err error) {
	if m.shared, err = pair.Alloc(baseWindow+rsocket.TableSize, verbs.RemoteWrite); err != nil {
		return m, err
	}
	if m.private, err = pair.Alloc(scratchAt+rsocket.TableSize, verbs.LocalWrite); err != nil {
		return m, err
	}
	private := m.private.Bytes()
	m.table, m.slots, m.scratch = m.shared.Bytes()[baseWindow:], private[slotsAt:scratchAt], private[scratchAt:]
	m.ring = m.baseRing()
	return m, nil
}

func (m *memory) baseRing() ring { return ring{m.private, m.private.Bytes()[:baseRing]} }

func keyOf(region Memory) uint32 { return uint32(region.Remote(0).Key) }

func windowOf(region Memory, size int) rsocket.Window {
	start := region.Remote(0)
	return rsocket.Window{Bytes: region.Bytes()[:size], Address: start.Address, Key: uint32(start.Key)}
}

func (m *memory) tableBuffer() rsocket.Buffer {
	start := m.shared.Remote(baseWindow)
	return rsocket.Buffer{Address: start.Address, Key: uint32(start.Key)}
}

// A ring holds written bytes, at their positions, until they are acknowledged.
// It starts its region, and its size is a power of two.
type ring struct {
	region Memory
	bytes  []byte
}

func (r ring) offset(at position) int { return int(at & position(len(r.bytes)-1)) }

// run returns up to length bytes from a position, stopping at the ring's end.
func (r ring) run(at position, length int) []byte {
	rest := r.bytes[r.offset(at):]
	return rest[:min(length, len(rest))]
}

// chunk is the most that one request takes, so that the device can send one
// half of the ring while Write fills the other.
func (r ring) chunk() int { return len(r.bytes) / 2 }
