package trunk

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A WriteAt is a run of place frames. As a rule the device puts their bytes in the peer's
// buffer, and the frames go no further. Without a key they are sent as others are, and the
// peer's library copies the bytes.

// placeSize is that of an entry's index and an offset in its buffer.
const placeSize = 8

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
	n := t.fitting(s, min(len(placing.rest), most), len(placing.rest) > SmallWrite, placeSize)
	if n == 0 {
		return 0
	}
	header, entry, at := t.out.header[:], placing.target.Entry, uint64(placing.offset-placing.target.Offset)
	frame{framePlace, n, s.id}.encode((*[HeaderSize]byte)(header))
	binary.BigEndian.PutUint64(header[HeaderSize:], uint64(entry)<<32|at)
	key := s.mappings.keys[entry]
	if key.Address += at; !t.info.Placer.Place(header, placing.rest[:n], key) {
		return 0
	}
	t.out.sent += socket.Position(len(header) + n)
	s.lastData, s.lastFrame, s.placed = t.out.sent, t.out.sent, s.placed+uint64(n)
	s.largeFrames++
	if placing.rest, placing.offset = placing.rest[n:], placing.offset+int64(n); len(placing.rest) == 0 {
		s.WakeWriter()
	}
	return n
}

func (s *Stream) receivePlace(f frame, body []byte) error {
	entry, at := uint64(binary.BigEndian.Uint32(body)), uint64(binary.BigEndian.Uint32(body[4:]))
	if s.PeerEOF() || s.mappings == nil || entry >= uint64(len(s.mappings.own)) || s.mappings.own[entry] == nil {
		return f.outOfTurn()
	}
	m := s.mappings.own[entry]
	if at+uint64(f.value) > uint64(len(m.bytes)) {
		return violation("it placed %d bytes at %d, in a buffer of %d", f.value, at, len(m.bytes))
	}
	in := &s.trunk.in
	in.body, in.mapping, in.at = f.value, m, int(at)
	return nil
}

var errLatePlace = &socket.Error{Errno: syscall.ECONNABORTED, Cause: "the peer wrote to a buffer that had been closed to it"}

// place takes a part of a place frame, and returns how much.
func (in *inbound) place(bytes []byte) int {
	m, n := in.mapping, min(len(bytes), in.body)
	if s := m.stream; m.open {
		copy(m.bytes[in.at:], bytes[:n])
	} else if !s.finishing() { // or the writer would take them for placed
		s.ReceivedViolation(errLatePlace)
		s.finish(frameReset)
	}
	if in.at, in.body = in.at+n, in.body-n; in.body == 0 {
		in.mapping = nil
	}
	return n
}
