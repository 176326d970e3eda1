package qpstream

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// A Mapping is a buffer that the peer may write. The socket's lock guards what changes.
type Mapping struct {
	stream *Stream
	bytes  []byte
	place  rsocket.Mapping
	entry  int

	region    Memory // nil once it is on its way to be freed
	state     mappingState
	clearedBy ordinal
	vacated   chan struct{} // closed when the peer is done with the entry
}

type mappingState uint8

const (
	mapped mappingState = iota
	unmapDue
	unmapSent
)

// Map makes a buffer for the peer to write at the offsets from offset on. The peer
// knows of it before it has any byte that is written later.
func (s *Stream) Map(offset int64, size int) (rsocket.MappedBuffer, error) {
	if err := rsocket.CheckMapping(offset, size); err != nil {
		return nil, err
	}
	// Only a holder of the registrar's lock takes an entry, so it stays vacant during the commands.
	s.registrar.lock()
	defer s.registrar.unlock()
	if err := s.mappable(); err != nil {
		return nil, err
	}
	entry, err := s.mappings.vacancy(offset, size)
	if err != nil {
		return nil, err
	}
	region, err := s.allocMapping(size)
	if err != nil {
		s.registrar.freeUnused()
		return nil, err
	}
	start := region.Remote(0)
	m := &Mapping{stream: s, bytes: region.Bytes()[:size:size], entry: entry, region: region, vacated: make(chan struct{})}
	m.place = rsocket.Mapping{Offset: offset, Buffer: rsocket.Buffer{Address: start.Address, Key: uint32(start.Key), Length: uint32(size)}}
	s.mappings.add(m)
	s.progress()
	return m, nil
}

// NewMappable returns memory whose pages hold nothing else, so that pinning them costs the least.
func NewMappable(size int) []byte { return uverbs.NewPages(size)[:size:size] }

func (s *Stream) mappable() error {
	err := cmp.Or(s.CheckOpen(), s.Err())
	if err == nil && !s.CanSend() {
		return rsocket.ErrEnded
	}
	return err
}

// allocMapping needs both of the registrar's locks.
func (s *Stream) allocMapping(size int) (region Memory, err error) {
	encoded, entries := s.mappings.encoded, len(s.mappings.entries)
	s.registrar.command(func() {
		if region, err = s.qp.Register(NewMappable(size), verbs.RemoteWrite); err == nil && encoded == nil {
			encoded, err = s.qp.Alloc((entries+1)*rsocket.MappingSize, 0)
		}
	})
	if err == nil {
		s.mappings.encoded, err = encoded, s.mappable()
	}
	if err != nil && region != nil {
		s.registrar.freeLater(region)
	}
	return region, err
}

// Bytes returns the buffer, which is on the Go heap.
func (m *Mapping) Bytes() []byte { return m.bytes }

// Offset returns the offset of the buffer's first byte.
func (m *Mapping) Offset() int64 { return m.place.Offset }

// Unmap closes the buffer to the peer. A write that came after that would break
// the connection, so it first tells the peer, and gives it time to stop.
func (m *Mapping) Unmap() error {
	s := m.stream
	s.Lock()
	again, inUse := m.state != mapped, m.region != nil
	if !again {
		if m.state = unmapDue; inUse && s.CanSend() && !slices.Contains(s.mappings.changed, m) {
			s.mappings.changed = append(s.mappings.changed, m)
		}
	}
	s.ProgressAndUnlock()

	if inUse {
		s.slot.Subscribe()
		select {
		case <-m.vacated:
		case <-time.After(rsocket.UnmapWait):
		}
		s.slot.Unsubscribe()
	}
	s.registrar.lock()
	defer s.registrar.unlock()
	s.mappings.revoke(m)
	if s.registrar.freeUnused(); again {
		return rsocket.ErrUnmapped
	}
	return nil
}
