package trunk

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
)

// A Placer is a carrier's direct placement.
type Placer interface {
	// These three must not have the lock. Register takes what Alloc gives, and is slow, as is
	// AwaitDeregistered.
	Alloc(size int) []byte
	Register([]byte) (Region, error)
	AwaitDeregistered()
	// Place is the carrier's Send, but has the device write the body to the peer's memory,
	// behind all that was sent, if the key is still good. It reports false, and does nothing, if
	// the frame has to wait as for room.
	Place(header, body []byte, at Key) bool
	// Registered is the memory that the carrier has pinned for itself.
	Registered() int
}

// ErrNoKey is Register's error while the carrier has no device. The peer's bytes are then copied.
var ErrNoKey = errors.New("the trunk has no device at present")

// A Region is memory that the peer's device can write. Its methods need the lock.
type Region interface {
	Key() Key
	// Pinned reports false once it has gone with its device path.
	Pinned() bool
	// Deregister only begins the work.
	Deregister()
}

// A Key is how a device reaches a region. Its length means nothing.
type Key struct {
	rsocket.Buffer
	Generation Generation
}

// A Generation counts the device paths that a carrier has had, from 1. A key is good for one.
type Generation uint32

// mapSize is that of an entry and its key's generation.
const mapSize = rsocket.MappingSize + 4

// mappings are a stream's buffers that either end may write at will. The trunk's lock guards them.
//
// A write to a buffer that is closed would end the whole queue pair. So a buffer stays open until
// the peer has answered the unmap or the final frame, which it does behind its last write.
type mappings struct {
	// own mirrors the peer's table. An entry stays taken until the peer is done with it.
	own     []*Mapping
	notices []frame         // maps, rekeys, unmaps and their answers that are yet to be sent
	targets rsocket.Targets // the peer's buffers
	keys    map[int]Key     // by their entries
	placing placement
}

// A Mapping is a buffer that the peer may write.
type Mapping struct {
	stream   *Stream
	bytes    []byte
	place    rsocket.Mapping
	open     bool   // to the peer
	region   Region // nil unless it is open, and has been registered
	unmapped bool
	vacated  chan struct{} // closed when the peer is done with the entry
}

var errNoPlacement = fmt.Errorf("%w: only RDMA has direct placement, since shared pages cannot be closed to the peer", errors.ErrUnsupported)

func (s *Stream) maps() *mappings {
	if s.mappings == nil {
		s.mappings = &mappings{own: make([]*Mapping, s.peerMappings), keys: map[int]Key{}}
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
	m := &Mapping{stream: s, bytes: placer.Alloc(size), open: true, vacated: make(chan struct{})}
	m.place = rsocket.Mapping{Offset: offset, Buffer: rsocket.Buffer{Length: uint32(size)}}
	if m.region, err = placer.Register(m.bytes); err != nil && !errors.Is(err, ErrNoKey) {
		return nil, err
	}
	if err := s.add(m); err != nil {
		placer.AwaitDeregistered()
		return nil, err
	}
	return m, nil
}

func (s *Stream) add(m *Mapping) error {
	s.Lock()
	defer s.ProgressAndUnlock()
	entry, err := s.vacancy(m.place.Offset, len(m.bytes)) // again, since the lock was let go
	if err != nil {
		m.revoke()
		return err
	}
	s.mappings.own[entry] = m
	if s.notify(frameMap, entry); m.region == nil || !m.region.Pinned() {
		go s.rekey() // the carrier may have moved since Register
	}
	return nil
}

func (s *Stream) vacancy(offset int64, size int) (entry int, _ error) {
	if err := cmp.Or(s.CheckOpen(), s.Err()); err != nil || s.finishing() {
		return 0, cmp.Or(err, rsocket.ErrEnded)
	}
	own := s.maps().own
	for _, m := range own {
		if m != nil && m.open {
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
	if notice.smallBody() > 0 {
		body = m.own[notice.value].encode()
	}
	t.sendFor(s, notice.kind, notice.value, body)
}

func (m *Mapping) key() Key {
	if m.region == nil {
		return Key{}
	}
	return m.region.Key()
}

func (m *Mapping) encode() []byte {
	body, key, entry := make([]byte, rsocket.MappingSize, mapSize), m.key(), m.place
	entry.Address, entry.Key = key.Address, key.Key
	entry.Encode(body, binary.LittleEndian)
	return binary.LittleEndian.AppendUint32(body, uint32(key.Generation))
}

func decodeKey(body []byte) Key {
	return Key{rsocket.DecodeMapping(body).Buffer, Generation(binary.LittleEndian.Uint32(body[rsocket.MappingSize:]))}
}

func (t handler) Moved() {
	for _, s := range t.streams {
		if s.mappings != nil {
			go s.rekey()
		}
	}
}

// rekey registers a stream's buffers on a new device path. One that does not fit stays without.
func (s *Stream) rekey() {
	s.trunk.rekeying.Lock()
	defer s.trunk.rekeying.Unlock()
	own, _ := s.ownMappings()
	for _, m := range own {
		s.Lock()
		wanted := m.open && (m.region == nil || !m.region.Pinned())
		if s.Unlock(); wanted {
			if region, err := s.trunk.info.Placer.Register(m.bytes); err == nil {
				m.adopt(region)
			}
		}
	}
}

func (m *Mapping) adopt(region Region) {
	s := m.stream
	s.Lock()
	defer s.ProgressAndUnlock()
	if !m.open || m.unmapped {
		region.Deregister()
		return
	}
	m.region = region
	if entry := slices.Index(s.mappings.own, m); !slices.Contains(s.mappings.notices, frame{frameRekey, entry, s.id}) {
		s.notify(frameRekey, entry)
	}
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
		open := m.open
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
	s.trunk.rekeying.Lock() // which may have one more region to give up
	defer s.trunk.rekeying.Unlock()
	s.trunk.info.Placer.AwaitDeregistered()
}

func (m *Mapping) revoke() {
	if m.open = false; m.region != nil {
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
		if m != nil && m.region != nil && m.region.Pinned() {
			total += len(m.bytes)
		}
	}
	return total
}

// receiveNotice takes in a map, a rekey, an unmap, or the answer to ours.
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
		t.keys[entry] = decodeKey(body)
		return t.targets.Put(entry, body)
	case frameRekey:
		if _, known := t.keys[entry]; !known {
			return f.outOfTurn()
		}
		t.keys[entry] = decodeKey(body)
	case frameUnmap:
		if !t.targets.Remove(entry) {
			return f.outOfTurn()
		}
		// Placed bytes are sent as they are taken, so this comes behind them all.
		delete(t.keys, entry)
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
