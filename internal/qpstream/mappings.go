package qpstream

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// mappings are the buffers that either end may write at will, and what the peer is still
// to be told of them. The socket's lock guards them. Map and Unmap add notices, and the
// dialect sends those and hands in the peer's.
type mappings struct {
	registrar *registrar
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
	t.notices = append(t.notices, rsocket.Mapped.About(m.entry))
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
	t.notices, t.clearing = nil, 0
}

// takeNotice returns the oldest, which the caller sends.
func (t *mappings) takeNotice() rsocket.Message {
	notice := t.notices[0]
	t.notices = slices.Delete(t.notices, 0, 1)
	if verb, entry := notice.SplitMap(); verb == rsocket.Unmapping {
		t.entries[entry].state = unmapSent
	}
	return notice
}

func (t *mappings) peerEntry(entry int) verbs.Remote {
	remote := remoteOf(t.peerTable)
	remote.Address += uint64(entry) * rsocket.MappingSize
	return remote
}

func (t *mappings) encodedEntry(entry int) verbs.Segment {
	return t.encoded.Segment(entry*rsocket.MappingSize, rsocket.MappingSize)
}

// clearBy says that a request's completion stands for the peer's answer to an unmapping.
// It returns the empty entry, for that request to write.
func (t *mappings) clearBy(entry int, request ordinal) (empty int) {
	t.entries[entry].clearedBy = request
	t.clearing++
	return len(t.entries)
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

// receive takes in a notice about the table that the peer writes, or the answer to ours.
func (t *mappings) receive(notice rsocket.Message, table []byte, closed bool) error {
	verb, entry := notice.SplitMap()
	switch answer := rsocket.Unmapped.About(entry); {
	case verb > rsocket.Unmapped:
		return unknownNotice(notice)
	case verb == rsocket.Mapped && slices.Contains(t.notices, answer):
		return rsocket.Violation(fmt.Sprintf("it mapped entry %d again before its unmapping was answered", entry))
	case verb == rsocket.Mapped:
		return t.targets.Add(entry, table)
	case verb == rsocket.Unmapping && !t.targets.Remove(entry):
		return rsocket.Violation(fmt.Sprintf("it unmapped entry %d, which was not mapped", entry))
	case verb == rsocket.Unmapping:
		// Placed bytes are posted as they are taken, so this comes behind them all.
		t.notices = append(t.notices, answer)
	case entry < len(t.entries) && t.entries[entry] != nil && t.entries[entry].state == unmapSent:
		t.vacate(t.entries[entry])
	case !closed: // Close forgets what was asked
		return rsocket.Violation(fmt.Sprintf("it let go of entry %d, which was not being unmapped", entry))
	}
	return nil
}

func unknownNotice(notice rsocket.Message) error {
	return rsocket.Violation(fmt.Sprintf("it sent the unknown mapping message %#x", notice.Value()))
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
