package rconn

import (
	"errors"
	"fmt"
	"io"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
)

// ErrNotMapped is the cause of a WriteAt that is not inside one of the peer's mappings.
var ErrNotMapped = rsocket.ErrNotMapped

// A Mapping is a buffer into which the peer's adapter writes, with no copy and no
// work at this end. It is riomap's counterpart.
type Mapping struct {
	conn    *Conn // which stays open for as long as the mapping is held
	mapping rsocket.MappedBuffer
}

var errPlacementWithTLS = fmt.Errorf("%w: direct placement would go round TLS", errors.ErrUnsupported)

var _ io.WriterAt = (*Conn)(nil)

// Map makes a zeroed buffer of 1 byte to 1 GiB, which the peer can write with
// WriteAt or riowrite at the offsets from offset on. The peer knows of it before
// it reads anything that is written after the call.
//
// Mappings may not overlap. One more than the peer's Config.PeerMappings allows gives
// ENOBUFS, and one that does not fit in the memlock limit verbs.ErrMemlock. On SHM, or
// with Config.TLS, the error matches errors.ErrUnsupported.
//
// The buffer's whole pages are pinned until it is unmapped. Toward a C peer the first
// mapping pins one page more until the connection ends. Map and Unmap wait for the
// kernel, but reads and writes go on meanwhile.
func (c *Conn) Map(offset int64, size int) (*Mapping, error) {
	if c.conn().TLS() != nil {
		return nil, c.conn().Error("map", errPlacementWithTLS)
	}
	m, err := c.stream().Map(offset, size)
	if err != nil {
		return nil, c.conn().Error("map", err)
	}
	return &Mapping{c, m}, nil
}

// WriteAt places p in a mapping of the peer's. Unless one mapping has all of the
// range, the error is ErrNotMapped and nothing is written. If the peer unmaps it
// during the call, the error is the same and the count says what was placed.
//
// The peer is not told. But the bytes are in its buffer before it can read
// anything that is written after the call, EOF included, so follow them with a Write.
//
// WriteAt waits behind earlier Writes for which the peer has no room, and returns when
// p can be used again. Deadlines, Drain and Close treat it as they do Write.
// With Config.TLS, the error matches errors.ErrUnsupported.
func (c *Conn) WriteAt(p []byte, offset int64) (int, error) {
	if c.conn().TLS() != nil {
		return 0, c.conn().WriteError(errPlacementWithTLS)
	}
	n, err := c.stream().WriteAt(p, offset)
	return n, c.conn().WriteError(err)
}

// Bytes returns the buffer. While it is mapped the peer can change it at any time,
// so unmap it, or copy from it, before checking bytes that you do not trust. It is
// ordinary memory afterwards, and may be kept.
func (m *Mapping) Bytes() []byte { return m.mapping.Bytes() }

// Offset returns the offset of the buffer's first byte.
func (m *Mapping) Offset() int64 { return m.mapping.Offset() }

// Unmap closes the buffer to the peer and unpins it, as closing the connection does.
//
// It first tells the peer, and waits up to 35 s for it to stop, which covers a run of
// retries each way. A write that still comes after that changes nothing, and ends the
// connection's trunk. If the kernel refuses to deregister the buffer, the queue pair is stopped
// instead, and Read and Write give ECONNABORTED with the kernel's error.
func (m *Mapping) Unmap() error { return m.conn.conn().Error("unmap", m.mapping.Unmap()) }
