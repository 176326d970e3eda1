package qpstream

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// WriteAt places p in one of the peer's mappings. The bytes take their turn with
// the stream's, and have positions and room in the ring as those do. But they are
// never staged: each piece is posted as it is taken.
func (s *Stream) WriteAt(p []byte, offset int64) (total int, err error) {
	s.BeginWrite()
	defer s.EndWrite()
	target, err := s.targetFor(offset, len(p))
	if errors.Is(err, rsocket.ErrNotMapped) {
		s.Unlock()
		s.slot.Drain() // word of it may be waiting there
		s.Lock()
		target, err = s.targetFor(offset, len(p))
	}
	for err == nil && total < len(p) {
		var taken int
		taken, err = s.place(p[total:], target, offset+int64(total))
		switch total += taken; {
		case err != nil || total == len(p):
		case taken == 0:
			s.WaitWritable()
		default:
			s.ProgressAndUnlock()
			s.Lock()
		}
	}
	return total, err
}

func (s *Stream) targetFor(offset int64, length int) (*rsocket.Target, error) {
	if err := s.placeable(); err != nil || length == 0 {
		return nil, err
	}
	if target := s.mappings.targets.Find(offset, length); target != nil {
		return target, nil
	}
	return nil, fmt.Errorf("%d bytes at offset %d: %w", length, offset, rsocket.ErrNotMapped)
}

func (s *Stream) placeable() error {
	err := s.Writable()
	if err == nil && s.PeerClosed() {
		return socket.ErrBrokenPipe
	}
	return err
}

// place posts what it can of p, behind all bytes and entries that are due.
func (s *Stream) place(p []byte, target *rsocket.Target, offset int64) (int, error) {
	inTheWay := func() bool { return s.out.staged() > 0 || len(s.mappings.changed) > 0 }
	if inTheWay() {
		s.out.stopMerging()
		s.progress()
	}
	switch err := s.placeable(); {
	case err != nil:
		return 0, err
	case !slices.Contains(s.mappings.targets, target):
		return 0, fmt.Errorf("offset %d was unmapped during the write: %w", offset, rsocket.ErrNotMapped)
	case !s.CanSend() || inTheWay():
		return 0, nil
	}
	remote := remoteOf(target.Buffer)
	remote.Address += uint64(offset - target.Offset)
	return s.out.place(p, remote), nil
}

// place is for a half that has nothing staged.
func (h *sendHalf) place(p []byte, at verbs.Remote) int {
	if !h.queue.hasRoom() || !h.ringAvailable() {
		return 0
	}
	request, length := verbs.SendRequest{Op: verbs.OpWrite, Remote: at}, len(p)
	var segment verbs.Segment
	if length <= h.maxInline {
		request.Inline = p
	} else if length = h.copyToRing(p); length > 0 {
		segment = h.ring.segment(h.written, length)
	} else {
		return 0
	}
	h.stage(length, false)
	if h.posted = h.written; h.ringWantsSignal() {
		request.Flags = verbs.Signaled
	}
	h.rdmaWrites++
	h.add(request, segment)
	h.queue.flush()
	return length
}
