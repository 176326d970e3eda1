package trunk

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A Placer is a carrier's direct placement.
type Placer interface {
	// Register and AwaitDeregistered are slow, and must not have the lock.
	Register(size int) (Region, error)
	AwaitDeregistered()
	// Place writes what it can of p to the peer's memory, behind all that was sent, and
	// returns how much. Those bytes count among the carrier's.
	Place(p []byte, at rsocket.Buffer) int
	// Registered is the memory that the carrier has pinned for itself.
	Registered() int
}

// A Region is memory that the peer can write.
type Region interface {
	Bytes() []byte
	Buffer() rsocket.Buffer
	// Deregister needs the lock, and only begins the work.
	Deregister()
}

// mappings are a stream's buffers that either end may write at will. The trunk's lock guards them.
//
// A write to a buffer that is closed would end the whole trunk. So a buffer stays open until
// the peer has answered the unmap or the final frame, which it does behind its last write.
type mappings struct {
	// own mirrors the peer's table. An entry stays taken until the peer is done with it.
	own     []*Mapping
	notices []frame         // maps, unmaps and their answers that are yet to be sent
	targets rsocket.Targets // the peer's buffers
	placing placement
}

// A Mapping is a buffer that the peer may write.
type Mapping struct {
	stream   *Stream
	bytes    []byte
	place    rsocket.Mapping
	region   Region // nil once it is on its way to be closed
	unmapped bool
	vacated  chan struct{} // closed when the peer is done with the entry
}

var errNoPlacement = fmt.Errorf("%w: only RDMA has direct placement, since shared pages cannot be closed to the peer", errors.ErrUnsupported)

func (s *Stream) maps() *mappings {
	if s.mappings == nil {
		s.mappings = &mappings{own: make([]*Mapping, s.peerMappings)}
	}
	return s.mappings
}

// Map makes a buffer for the peer to write at the offsets from offset on. The peer
// knows of it before it has any byte that is written later.
func (s *Stream) Map(offset int64, size int) (rsocket.MappedBuffer, error) {
	placer := s.trunk.info.Placer
	if err := rsocket.CheckMapping(offset, size); err != nil || placer == nil {
		return nil, cmp.Or(err, errNoPlacement)
	}
	s.Lock()
	_, err := s.vacancy(offset, size)
	if s.Unlock(); err != nil {
		return nil, err
	}
	region, err := placer.Register(size)
	if err != nil {
		return nil, err
	}
	m, err := s.add(offset, size, region)
	if err != nil {
		placer.AwaitDeregistered()
		return nil, err
	}
	return m, nil
}

func (s *Stream) add(offset int64, size int, region Region) (*Mapping, error) {
	s.Lock()
	defer s.ProgressAndUnlock()
	entry, err := s.vacancy(offset, size) // again, since the lock was let go
	if err != nil {
		region.Deregister()
		return nil, err
	}
	m := &Mapping{stream: s, bytes: region.Bytes()[:size:size], region: region, vacated: make(chan struct{})}
	m.place = rsocket.Mapping{Offset: offset, Buffer: region.Buffer()}
	m.place.Length = uint32(size)
	s.mappings.own[entry] = m
	s.notify(frameMap, entry)
	return m, nil
}

func (s *Stream) vacancy(offset int64, size int) (entry int, _ error) {
	if err := cmp.Or(s.CheckOpen(), s.Err()); err != nil || s.finishing() {
		return 0, cmp.Or(err, rsocket.ErrEnded)
	}
	own := s.maps().own
	for _, m := range own {
		if m != nil && m.region != nil {
			if err := m.place.CheckApart(offset, size); err != nil {
				return 0, err
			}
		}
	}
	if entry = slices.Index(own, nil); entry < 0 {
		return 0, rsocket.TableFull(len(own))
	}
	return entry, nil
}

func (s *Stream) notify(kind frameType, entry int) {
	if !s.finishing() {
		s.mappings.notices = append(s.mappings.notices, frame{kind, entry, s.id})
		s.owe(frameMap) // which stands for them all
	}
}

// sendNotice sends the oldest.
func (t *Trunk) sendNotice(s *Stream) {
	m := s.mappings
	notice := m.notices[0]
	if m.notices = slices.Delete(m.notices, 0, 1); len(m.notices) == 0 {
		s.settle(frameMap)
	}
	var body []byte
	if notice.kind == frameMap {
		body = make([]byte, rsocket.MappingSize)
		m.own[notice.value].place.Encode(body, binary.LittleEndian)
	}
	t.sendFor(s, notice.kind, notice.value, body)
}

// Bytes returns the buffer, which is on the Go heap.
func (m *Mapping) Bytes() []byte { return m.bytes }

// Offset returns the offset of the buffer's first byte.
func (m *Mapping) Offset() int64 { return m.place.Offset }

// Unmap closes the buffer to the peer. It first tells the peer, and gives it time to stop.
func (m *Mapping) Unmap() error {
	s := m.stream
	s.Lock()
	again := m.unmapped
	if entry := slices.Index(s.mappings.own, m); !again && entry >= 0 {
		s.notify(frameUnmap, entry)
	}
	m.unmapped = true
	s.ProgressAndUnlock()
	if s.revokeWhenVacated(m); again {
		return rsocket.ErrUnmapped
	}
	return nil
}

// Close is the socket's, and returns only when the peer can write no mapping any more.
func (s *Stream) Close() error {
	err := s.Socket.Close()
	if own, mapped := s.ownMappings(); mapped {
		s.revokeWhenVacated(own...)
	}
	return err
}

// Reset is the socket's. It closes the mappings as Close does, but does not wait for that.
func (s *Stream) Reset() {
	s.Socket.Reset()
	if own, _ := s.ownMappings(); len(own) > 0 {
		go s.revokeWhenVacated(own...)
	}
}

// ownMappings also reports whether there may have been others, that are being deregistered.
func (s *Stream) ownMappings() (own []*Mapping, mapped bool) {
	s.Lock()
	defer s.Unlock()
	if s.mappings == nil {
		return nil, false
	}
	return slices.DeleteFunc(slices.Clone(s.mappings.own), func(m *Mapping) bool { return m == nil }), true
}

// revokeWhenVacated must not have the lock.
func (s *Stream) revokeWhenVacated(own ...*Mapping) {
	s.trunk.carrier.Subscribe()
	defer s.trunk.carrier.Unsubscribe()
	limit := time.NewTimer(rsocket.UnmapWait)
	defer limit.Stop()
	for _, m := range own {
		s.Lock()
		open := m.region != nil
		if s.Unlock(); open {
			select {
			case <-m.vacated:
			case <-limit.C:
				limit.Reset(0)
			}
		}
		s.Lock()
		m.revoke()
		s.Unlock()
	}
	s.trunk.info.Placer.AwaitDeregistered()
}

func (m *Mapping) revoke() {
	if m.region != nil {
		m.region.Deregister()
		m.region = nil
	}
}

func (t *mappings) vacate(entry int) {
	m := t.own[entry]
	m.revoke()
	t.own[entry] = nil
	close(m.vacated)
}

// vacateAll is for a stream whose peer writes no more.
func (t *mappings) vacateAll() {
	for entry, m := range t.own {
		if m != nil {
			t.vacate(entry)
		}
	}
}

func (t *mappings) registered() (total int) {
	for _, m := range t.own {
		if m != nil && m.region != nil {
			total += len(m.bytes)
		}
	}
	return total
}

// receiveNotice takes in a map, an unmap, or the answer to ours.
func (s *Stream) receiveNotice(f frame, body []byte) error {
	if s.trunk.info.Placer == nil {
		return f.outOfTurn()
	}
	t, entry := s.maps(), f.value
	unsent := func(kind frameType) bool { return slices.Contains(t.notices, frame{kind, entry, s.id}) }
	switch f.kind {
	case frameMap:
		if limit := s.trunk.options.Mappings; entry >= limit || t.targets.Remove(entry) || unsent(frameUnmapped) {
			return violation("it mapped entry %d, which is not free in a table of %d", entry, limit)
		}
		return t.targets.Put(entry, body)
	case frameUnmap:
		if !t.targets.Remove(entry) {
			return f.outOfTurn()
		}
		// Placed bytes are posted as they are taken, so this comes behind them all.
		s.notify(frameUnmapped, entry)
		s.WakeWriter()
	default:
		if entry >= len(t.own) || t.own[entry] == nil || !t.own[entry].unmapped || unsent(frameMap) || unsent(frameUnmap) {
			return f.outOfTurn()
		}
		t.vacate(entry)
	}
	return nil
}

// A placement is what is left of a WriteAt.
type placement struct {
	rest   []byte
	target *rsocket.Target
	offset int64
}

// WriteAt places p in one of the peer's mappings. It takes its turn with the other writers.
func (s *Stream) WriteAt(p []byte, offset int64) (int, error) {
	s.BeginWrite()
	defer s.EndWrite()
	target, err := s.targetFor(offset, len(p))
	if errors.Is(err, rsocket.ErrNotMapped) {
		s.Unlock()
		s.trunk.carrier.Poll() // word of it may be waiting there
		s.Lock()
		target, err = s.targetFor(offset, len(p))
	}
	if target == nil {
		return 0, err
	}
	placing := &s.mappings.placing
	*placing = placement{p, target, offset}
	defer func() { *placing = placement{} }()
	s.noteWriter()
	for s.trunk.progress(); len(placing.rest) > 0; s.WaitWritable() {
		if !s.canPlace() {
			unmapped := fmt.Errorf("offset %d was unmapped during the write: %w", placing.offset, rsocket.ErrNotMapped)
			return len(p) - len(placing.rest), cmp.Or(s.placeable(), unmapped)
		}
	}
	return len(p), nil
}

func (s *Stream) targetFor(offset int64, length int) (*rsocket.Target, error) {
	if err := s.placeable(); err != nil || length == 0 {
		return nil, err
	}
	if s.mappings != nil {
		if target := s.mappings.targets.Find(offset, length); target != nil {
			return target, nil
		}
	}
	return nil, fmt.Errorf("%d bytes at offset %d: %w", length, offset, rsocket.ErrNotMapped)
}

func (s *Stream) placeable() error {
	err := s.Writable()
	if err == nil && s.finishing() {
		return socket.ErrBrokenPipe
	}
	return err
}

func (s *Stream) canPlace() bool {
	t := s.mappings
	return t != nil && len(t.placing.rest) > 0 && s.placeable() == nil && slices.Contains(t.targets, t.placing.target)
}

// place takes a turn of a blocked WriteAt, and returns its length.
func (t *Trunk) place(s *Stream, most int) int {
	placing := &s.mappings.placing
	at := placing.target.Buffer
	at.Address += uint64(placing.offset - placing.target.Offset)
	n := t.info.Placer.Place(placing.rest[:min(len(placing.rest), most)], at)
	if n > 0 {
		t.out.sent += socket.Position(n)
		s.lastData, s.lastFrame, s.placed = t.out.sent, t.out.sent, s.placed+uint64(n)
		s.largeFrames++
	}
	if placing.rest, placing.offset = placing.rest[n:], placing.offset+int64(n); len(placing.rest) == 0 {
		s.WakeWriter()
	}
	return n
}
