package qpstream

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// ErrNotMapped is the cause of a WriteAt that no mapping of the peer's has room for.
var ErrNotMapped = errors.New("the peer has no such mapping")

// WriteAt places p in one of the peer's mappings. The bytes take their turn with
// the stream's, and have positions and room in the ring as those do. But they are
// never staged: each piece is posted as it is taken.
func (s *Stream) WriteAt(p []byte, offset int64) (total int, err error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	target, err := s.targetFor(offset, len(p))
	if errors.Is(err, ErrNotMapped) {
		s.seat.queue.drain() // word of it may be waiting there
		target, err = s.targetFor(offset, len(p))
	}
	for err == nil && total < len(p) {
		var taken int
		s.mu.Lock()
		taken, err = s.tryPlace(p[total:], target, offset+int64(total))
		total += taken
		waiting := err == nil && taken == 0
		s.writerWaiting = waiting
		s.pump()
		s.mu.Unlock()
		if waiting {
			s.await(&s.writer)
		}
	}
	return total, err
}

func (s *Stream) targetFor(offset int64, length int) (*rsocket.Target, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.whyNotPlaceable(); err != nil || length == 0 {
		return nil, err
	}
	if target := s.targets.Find(offset, length); target != nil {
		return target, nil
	}
	return nil, fmt.Errorf("%d bytes at offset %d: %w", length, offset, ErrNotMapped)
}

func (s *Stream) whyNotPlaceable() error {
	err := s.whyNotWritable()
	if err == nil && s.peerGone {
		return errBrokenPipe
	}
	return err
}

// tryPlace posts what it can of p.
func (s *Stream) tryPlace(p []byte, target *rsocket.Target, offset int64) (int, error) {
	if s.posted < s.written || len(s.maps.notices) > 0 {
		s.urgent = s.written
		s.pump()
	}
	switch err := s.whyNotPlaceable(); {
	case err != nil:
		return 0, err
	case !slices.Contains(s.targets, target):
		return 0, fmt.Errorf("offset %d was unmapped during the write: %w", offset, ErrNotMapped)
	case s.stopping || s.posted < s.written || len(s.maps.notices) > 0 || !s.sends.hasRoom():
		return 0, nil
	case s.ringLoan != nil && !s.shrinkRing():
		return 0, nil
	}

	request := verbs.SendRequest{Op: verbs.OpWrite, Remote: remoteOf(target.Buffer)}
	request.Remote.Address += uint64(offset - target.Offset)
	var segment verbs.Segment
	length := len(p)
	if length <= s.maxInline {
		request.Inline = p
	} else {
		s.growRing(length)
		if length = copy(s.ring.run(s.written, min(s.ringFree(), s.ring.chunk())), p); length == 0 {
			return 0, nil
		}
		segment = s.ring.region.Segment(s.ring.offset(s.written), length)
	}
	s.staged(length, false)
	if s.posted, s.placed = s.written, s.written; s.ringWantsSignal() {
		request.Flags = verbs.Signaled
	}
	s.counters.RDMAWrites++
	s.queue(request, segment)
	s.flush()
	return length, nil
}
