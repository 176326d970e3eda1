package qpstream

import (
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// baseMemory is the registered memory that a stream always has, until it is released.
type baseMemory struct {
	layout
	// shared is what the peer can write: the base window, then our tables of its
	// buffers and of its mappings.
	shared Memory
	// private holds the base ring, the receives' buffers, then descriptors being sent.
	private Memory

	table, mappingTable, scratch []byte
}

func allocBaseMemory(qp QP, layout layout, sharedAccess verbs.Access) (m baseMemory, err error) {
	m.layout = layout
	if m.shared, err = qp.Alloc(m.sharedSize(), sharedAccess); err != nil {
		return m, err
	}
	if m.private, err = qp.Alloc(m.privateSize(), verbs.LocalWrite); err != nil {
		return m, err
	}
	shared := m.shared.Bytes()
	m.table, m.mappingTable = shared[m.tableAt():m.mappingsAt()], shared[m.mappingsAt():m.sharedSize()]
	m.scratch = m.private.Bytes()[m.scratchAt():]
	return m, nil
}

func (m *baseMemory) ring() ring             { return ring{m.private, m.private.Bytes()[:m.ringSize]} }
func (m *baseMemory) window() rsocket.Window { return windowOf(m.shared, m.windowSize) }

func (m *baseMemory) tableBuffer() rsocket.Buffer {
	start := m.shared.Remote(m.tableAt())
	return rsocket.Buffer{Address: start.Address, Key: uint32(start.Key)}
}

func keyOf(region Memory) uint32 { return uint32(region.Remote(0).Key) }

func windowOf(region Memory, size int) rsocket.Window {
	start := region.Remote(0)
	return rsocket.Window{Bytes: region.Bytes()[:size], Address: start.Address, Key: uint32(start.Key)}
}

func remoteOf(buffer rsocket.Buffer) verbs.Remote {
	return verbs.Remote{Address: buffer.Address, Key: verbs.RemoteKey(buffer.Key)}
}
