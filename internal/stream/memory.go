package stream

import (
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// memory is a stream's registered memory. It is gone once the stream is released.
type memory struct {
	// shared is what the peer can write: the first window, then our table.
	shared Memory
	// private holds the first ring, the receive slots, then descriptors being sent.
	private Memory

	table, slots, scratch []byte
	ring                  ring

	// Bytes that have streamed in each direction since it last tried to grow.
	streamedIn, streamedOut int
	windowGrown             bool
}

const (
	page      = 4096
	slotsAt   = firstRing
	scratchAt = slotsAt + queueDepth*slotSize
)

// Footprint is the pinned memory of a new stream, apart from a device's rings.
const Footprint = firstWindow + page + (scratchAt+page)/page*page

func allocMemory(pair Pair) (m memory, err error) {
	if m.shared, err = pair.Alloc(firstWindow+rsocket.TableSize, verbs.RemoteWrite); err != nil {
		return m, err
	}
	if m.private, err = pair.Alloc(scratchAt+rsocket.TableSize, verbs.LocalWrite); err != nil {
		return m, err
	}
	private := m.private.Bytes()
	m.table, m.slots, m.scratch = m.shared.Bytes()[firstWindow:], private[slotsAt:scratchAt], private[scratchAt:]
	m.ring = ring{m.private, private[:firstRing]}
	return m, nil
}

func windowOf(region Memory, size int) rsocket.Window {
	start := region.Remote(0)
	return rsocket.Window{Bytes: region.Bytes()[:size], Address: start.Address, Key: uint32(start.Key)}
}

func (m *memory) tableBuffer() rsocket.Buffer {
	start := m.shared.Remote(firstWindow)
	return rsocket.Buffer{Address: start.Address, Key: uint32(start.Key)}
}

// A ring holds written bytes, at their positions, until they are acknowledged.
// It starts its region.
type ring struct {
	region Memory
	bytes  []byte
}

func (r ring) offset(at position) int { return int(at % position(len(r.bytes))) }

// run returns up to length bytes from a position, stopping at the ring's end.
func (r ring) run(at position, length int) []byte {
	rest := r.bytes[r.offset(at):]
	return rest[:min(length, len(rest))]
}

// chunk is the most that one request takes, so that the device can send one
// half of the ring while Write fills the other.
func (r ring) chunk() int { return len(r.bytes) / 2 }

// spare returns more memory once a direction has streamed enough, if there is
// any to be had. If not, the stream goes on as it is and asks again later.
func (s *Stream) spare(streamed *int, length, size int, access verbs.Access) Memory {
	if length < streamingSize || s.stopping {
		return nil
	}
	if *streamed += length; *streamed < growAfter {
		return nil
	}
	*streamed = 0
	return s.pair.Spare(size, access)
}

// growWindow counts bytes that the application has read, not those that have
// arrived, so that a peer alone cannot make us pin more.
func (s *Stream) growWindow(read int) {
	if s.windowGrown {
		return
	}
	if region := s.spare(&s.streamedIn, read, grownWindow, verbs.RemoteWrite); region != nil {
		s.receiver.MoveTo(windowOf(region, grownWindow))
		s.windowGrown = true
	}
}

// growRing leaves the old ring to the requests in flight.
func (s *Stream) growRing(written int) {
	if len(s.ring.bytes) == grownRing {
		return
	}
	if region := s.spare(&s.streamedOut, written, grownRing, 0); region != nil {
		grown := ring{region, region.Bytes()}
		for at := s.posted; at < s.written; {
			staged := s.ring.run(at, int(s.written-at))
			at += position(copy(grown.run(at, len(staged)), staged))
		}
		s.ring = grown
	}
}
