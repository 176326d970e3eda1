package qpstream

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// mappings are our buffers that the peer may write at will, and what it is still
// to be told of those and of its own.
//
// Toward C an entry goes by a plain write. C reads its table from memory and
// ignores the message, for which it would never return the credit.
type mappings struct {
	peerTable rsocket.Buffer // its Length counts entries
	peerOrder binary.ByteOrder

	// entries mirrors the peer's table. An entry stays taken after Unmap until the
	// peer is done with it, so that none is rewritten while it is being read.
	entries []*Mapping
	// encoded has each entry as it is sent, and then an empty one. The first Map makes it.
	encoded Memory
	notices []rsocket.Message
	// clearing is how many entries wait for a write that empties them in C's table.
	clearing int
}

// A Mapping is a buffer that the peer may write. Its stream's lock guards what changes.
type Mapping struct {
	stream *Stream
	bytes  []byte
	place  rsocket.Mapping
	entry  int

	region    Memory // nil once it is on its way to be freed
	state     mappingState
	clearedBy ordinal
	done      chan struct{} // closed when the peer is done with the entry
}

type mappingState uint8

const (
	mapped mappingState = iota
	unmapDue
	unmapSent
)

var errUnmapped = errors.New("the buffer has been unmapped already")

// Map makes a buffer for the peer to write at the offsets from offset on. The peer
// knows of it before it has any byte that is written later.
func (s *Stream) Map(offset int64, size int) (*Mapping, error) {
	if size < 1 || size > maxMapping {
		return nil, fmt.Errorf("a mapping of %d bytes; the range is 1 to %d", size, maxMapping)
	}
	if last := math.MaxInt64 - int64(size); offset < 0 || offset > last {
		return nil, fmt.Errorf("a mapping at offset %d; the range is 0 to %d", offset, last)
	}
	// Only a holder of pinMu takes an entry, so it stays vacant during the commands.
	defer s.lockPins()()
	if err := s.whyNotMappable(); err != nil {
		return nil, err
	}
	entry, err := s.maps.vacancy(offset, size)
	if err != nil {
		return nil, err
	}
	region, err := s.allocMapping(size)
	if err != nil {
		s.freeUnused()
		return nil, err
	}
	start := region.Remote(0)
	m := &Mapping{stream: s, bytes: region.Bytes()[:size:size], entry: entry, region: region, done: make(chan struct{})}
	m.place = rsocket.Mapping{Offset: offset, Buffer: rsocket.Buffer{Address: start.Address, Key: uint32(start.Key), Length: uint32(size)}}
	m.place.Encode(s.maps.encoded.Bytes()[entry*rsocket.MappingSize:], s.maps.peerOrder)
	s.maps.entries[entry] = m
	s.notify(rsocket.Mapped.About(entry))
	return m, nil
}

var errPeerGone = fmt.Errorf("%w: the connection has ended", syscall.EPIPE)

func (s *Stream) whyNotMappable() error {
	switch {
	case s.closed:
		return errClosed
	case s.silent || s.err != nil:
		return cmp.Or(s.err, errPeerGone)
	}
	return nil
}

func (t *mappings) vacancy(offset int64, size int) (entry int, _ error) {
	if t.entries == nil {
		t.entries = make([]*Mapping, min(t.peerTable.Length, rsocket.MaxMappings))
	}
	for _, m := range t.entries {
		if m != nil && m.region != nil && offset < m.place.End() && m.place.Offset < offset+int64(size) {
			return 0, fmt.Errorf("%d bytes at offset %d overlap the mapping of %d at %d", size, offset, m.place.Length, m.place.Offset)
		}
	}
	if entry = slices.Index(t.entries, nil); entry < 0 {
		return 0, fmt.Errorf("%w: the peer takes %d mappings at once (its Config.PeerMappings, or RDMA_IOMAPSIZE in C)",
			syscall.ENOBUFS, len(t.entries))
	}
	return entry, nil
}

// allocMapping needs both locks.
func (s *Stream) allocMapping(size int) (region Memory, err error) {
	encoded, entries := s.maps.encoded, len(s.maps.entries)
	s.unlocked(func() {
		if region, err = s.pair.AllocOnHeap(size, verbs.RemoteWrite); err == nil && encoded == nil {
			encoded, err = s.pair.Alloc((entries+1)*rsocket.MappingSize, 0)
		}
	})
	if err == nil {
		s.maps.encoded, err = encoded, s.whyNotMappable()
	}
	if err != nil && region != nil {
		s.freeLater(region)
	}
	return region, err
}

// Bytes returns the buffer, which is on the Go heap.
func (m *Mapping) Bytes() []byte { return m.bytes }

// Offset returns the offset of the buffer's first byte.
func (m *Mapping) Offset() int64 { return m.place.Offset }

// Stream returns the stream that the mapping was made on.
func (m *Mapping) Stream() *Stream { return m.stream }

// Unmap closes the buffer to the peer. A write that came after that would break
// the connection, so it first tells the peer, and gives it unmapWait to stop.
func (m *Mapping) Unmap() error {
	s := m.stream
	s.mu.Lock()
	again := m.state != mapped
	if !again {
		m.state = unmapDue
		if m.region != nil && !s.silent {
			s.notify(rsocket.Unmapping.About(m.entry))
		}
	}
	wait := m.region != nil
	s.mu.Unlock()

	if wait {
		s.seat.queue.rely()
		limit := time.NewTimer(unmapWait)
		select {
		case <-m.done:
		case <-limit.C:
		}
		limit.Stop()
		s.seat.queue.stopRelying()
	}
	defer s.lockPins()()
	m.revoke()
	if s.freeUnused(); again {
		return errUnmapped
	}
	return nil
}

func (m *Mapping) revoke() {
	if m.region != nil {
		m.stream.freeLater(m.region)
		m.region = nil
	}
}

// vacate revokes a mapping, and frees its entry.
func (m *Mapping) vacate() {
	m.revoke()
	m.stream.maps.entries[m.entry] = nil
	close(m.done)
}

// dropMappings is for a stream that is closed or has ended.
func (s *Stream) dropMappings() {
	for _, m := range s.maps.entries {
		if m != nil {
			m.vacate()
		}
	}
	s.maps.notices, s.maps.clearing = nil, 0
}

func (t *mappings) registered() (total int) {
	if t.encoded != nil {
		total = len(t.encoded.Bytes())
	}
	for _, m := range t.entries {
		if m != nil && m.region != nil {
			total += len(m.bytes)
		}
	}
	return total
}

func (s *Stream) notify(notice rsocket.Message) {
	s.maps.notices = append(s.maps.notices, notice)
	s.pump()
}

// queueNotice reports false if the oldest notice has to wait for a credit, as
// any data then has to.
func (s *Stream) queueNotice() bool {
	t, notice := &s.maps, s.maps.notices[0]
	request := verbs.SendRequest{Op: verbs.OpWrite}
	if s.extended {
		if !s.sender.TakeCredit() {
			return false
		}
		request.Op, request.Immediate = verbs.OpWriteImmediate, uint32(notice)
	}
	t.notices = slices.Delete(t.notices, 0, 1)

	verb, entry := notice.SplitMap()
	source := entry
	if verb == rsocket.Unmapped {
		request.Flags = verbs.Signaled // confirms the placed bytes, before the peer can close
	}
	if verb == rsocket.Unmapping {
		m := t.entries[entry]
		if m.state = unmapSent; !s.extended {
			source, request.Flags, m.clearedBy = len(t.entries), verbs.Signaled, s.sends.queued+1
			t.clearing++
		}
	}
	var segment verbs.Segment
	if verb == rsocket.Mapped || !s.extended {
		segment = t.encoded.Segment(source*rsocket.MappingSize, rsocket.MappingSize)
		request.Remote = remoteOf(t.peerTable)
		request.Remote.Address += uint64(entry) * rsocket.MappingSize
	}
	s.queue(request, segment)
	return true
}

// noteCleared follows a completion. C's next riowrite finds those entries empty.
func (s *Stream) noteCleared() {
	for _, m := range s.maps.entries {
		if m != nil && m.state == unmapSent && !s.sends.outstanding(m.clearedBy) {
			m.vacate()
			s.maps.clearing--
		}
	}
}

// noticeArrived takes in an OpMap.
func (s *Stream) noticeArrived(notice rsocket.Message) error {
	if err := s.receiver.UseCredit(); err != nil {
		return err
	}
	verb, entry := notice.SplitMap()
	switch answer := rsocket.Unmapped.About(entry); {
	case verb > rsocket.Unmapped || verb != rsocket.Mapped && !s.extended:
		return rsocket.Violation(fmt.Sprintf("it sent the unknown mapping message %#x", notice.Value()))
	case verb == rsocket.Mapped && slices.Contains(s.maps.notices, answer):
		return rsocket.Violation(fmt.Sprintf("it mapped entry %d again before its unmapping was answered", entry))
	case verb == rsocket.Mapped:
		return s.targets.Add(entry, s.mapTable)
	case verb == rsocket.Unmapping && !s.targets.Remove(entry):
		return rsocket.Violation(fmt.Sprintf("it unmapped entry %d, which was not mapped", entry))
	case verb == rsocket.Unmapping:
		// Placed bytes are posted as they are taken, so this comes behind them all.
		s.maps.notices = append(s.maps.notices, answer)
	case entry < len(s.maps.entries) && s.maps.entries[entry] != nil && s.maps.entries[entry].state == unmapSent:
		s.maps.entries[entry].vacate()
	case !s.closed: // Close forgets what was asked
		return rsocket.Violation(fmt.Sprintf("it let go of entry %d, which was not being unmapped", entry))
	}
	return nil
}
