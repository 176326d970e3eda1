package qpstream

import (
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// memory is the registered memory that a stream always has, until it is released.
type memory struct {
	// shared is what the peer can write: the base window, then our tables of its
	// buffers and of its mappings.
	shared Memory
	// private holds the base ring, the receive slots, then descriptors being sent.
	private Memory

	table, mapTable, slots, scratch []byte
	ring                            ring // the one in use
}

func allocMemory(pair Pair, shape *shape) (m memory, err error) {
	if m.shared, err = pair.Alloc(shape.sharedSize(), verbs.RemoteWrite); err != nil {
		return m, err
	}
	if m.private, err = pair.Alloc(shape.privateSize(), verbs.LocalWrite); err != nil {
		return m, err
	}
	shared, private := m.shared.Bytes(), m.private.Bytes()
	m.table, m.mapTable = shared[shape.tableAt():shape.mappingsAt()], shared[shape.mappingsAt():shape.sharedSize()]
	m.slots, m.scratch = private[shape.slotsAt():shape.scratchAt()], private[shape.scratchAt():]
	m.ring = ring{m.private, private[:shape.ringSize]}
	return m, nil
}

func (s *Stream) baseRing() ring             { return ring{s.private, s.private.Bytes()[:s.shape.ringSize]} }
func (s *Stream) baseWindow() rsocket.Window { return windowOf(s.shared, s.shape.windowSize) }

func keyOf(region Memory) uint32 { return uint32(region.Remote(0).Key) }

func windowOf(region Memory, size int) rsocket.Window {
	start := region.Remote(0)
	return rsocket.Window{Bytes: region.Bytes()[:size], Address: start.Address, Key: uint32(start.Key)}
}

func (s *Stream) tableBuffer() rsocket.Buffer {
	start := s.shared.Remote(s.shape.tableAt())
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
