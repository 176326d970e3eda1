package qpstream

import (
	"encoding/binary"
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// mappings are the buffers of a bare rsocket that either end may write at will. The socket's
// lock guards them. Map and Unmap change entries, and progress writes those to the peer.
type mappings struct {
	registrar *registrar
	peerTable rsocket.Buffer // its Length counts entries
	peerOrder binary.ByteOrder

	// entries mirrors the peer's table. An entry stays taken after Unmap until the
	// peer is done with it, so that none is rewritten while it is being read.
	entries []*Mapping
	// encoded has each entry as it is sent, and then an empty one. The first Map makes it.
	encoded Memory
	changed []*Mapping // whose entries are still to be written
	// clearing is how many entries wait for a write that empties them in C's table.
	clearing int

	targets rsocket.Targets // the peer's buffers
}

func (t *mappings) vacancy(offset int64, size int) (entry int, _ error) {
	if t.entries == nil {
		t.entries = make([]*Mapping, min(t.peerTable.Length, rsocket.MaxMappings))
	}
	for _, m := range t.entries {
		if m != nil && m.region != nil {
			if err := m.place.CheckApart(offset, size); err != nil {
				return 0, err
			}
		}
	}
	if entry = slices.Index(t.entries, nil); entry < 0 {
		return 0, rsocket.TableFull(len(t.entries))
	}
	return entry, nil
}

func (t *mappings) add(m *Mapping) {
	m.place.Encode(t.encoded.Bytes()[m.entry*rsocket.MappingSize:], t.peerOrder)
	t.entries[m.entry] = m
	t.changed = append(t.changed, m)
}

func (t *mappings) revoke(m *Mapping) {
	if m.region != nil {
		t.registrar.freeLater(m.region)
		m.region = nil
	}
}

// vacate revokes a mapping, and frees its entry.
func (t *mappings) vacate(m *Mapping) {
	t.revoke(m)
	t.entries[m.entry] = nil
	close(m.vacated)
}

// dropAll is for a stream that is closed or has ended.
func (t *mappings) dropAll() {
	for _, m := range t.entries {
		if m != nil {
			t.vacate(m)
		}
	}
	t.changed, t.clearing = nil, 0
}

// nextChange returns the write that brings the peer's table up to date with the oldest
// change, and that is to have the given ordinal. It has no message: C reads its table from
// memory, and would never return the credit.
func (t *mappings) nextChange(request ordinal) (verbs.SendRequest, verbs.Segment) {
	m := t.changed[0]
	t.changed = slices.Delete(t.changed, 0, 1)
	write, source := verbs.SendRequest{Op: verbs.OpWrite, Remote: remoteOf(t.peerTable)}, m.entry
	write.Remote.Address += uint64(m.entry) * rsocket.MappingSize
	if m.state == unmapDue {
		write.Flags, source = verbs.Signaled, len(t.entries) // the empty one
		m.state, m.clearedBy = unmapSent, request
		t.clearing++
	}
	return write, t.encoded.Segment(source*rsocket.MappingSize, rsocket.MappingSize)
}

// noteCleared follows a completion. C's next riowrite finds those entries empty.
func (t *mappings) noteCleared(queue *sendQueue) {
	for i := 0; t.clearing > 0 && i < len(t.entries); i++ {
		if m := t.entries[i]; m != nil && m.state == unmapSent && !queue.outstanding(m.clearedBy) {
			t.vacate(m)
			t.clearing--
		}
	}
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
