package qpstream

import "github.com/rdmaconn/rdmaconn/internal/socket"

// Callers can work in the ring and the window themselves. They are shown only regions on
// the Go heap, so a slice that is kept too long can never fault. And none is waited for: a
// stream that needs the memory moves to another region, and leaves the old one to the
// caller. Where there is no such region, the bytes go through a bounce buffer.

// Reserve sets a view to room for the next bytes to write: exactly as much as
// the bounce buffer has or, unless exact, more. Commit must follow a success.
func (s *Stream) Reserve(view *socket.View, bounce []byte, exact bool) error {
	s.BeginWrite()
	defer s.CancelWrite()
	for {
		view.Bytes = bounce
		if err := s.Writable(); err != nil || !s.CanSend() || s.out.reserve(view, exact) {
			return err
		}
		s.WaitWritable()
	}
}

// reserve moves a view from its bounce buffer to the ring, if that can be. It reports
// false if the caller should wait for room there.
func (h *sendHalf) reserve(view *socket.View, exact bool) bool {
	h.tuner.wantHeap = true
	if !h.tuner.onHeap || h.reserved != nil {
		return true
	}
	room := h.ring.run(h.written, h.ring.chunk())
	if len(room) < len(view.Bytes) {
		return true // a reader of datagrams would drop what does not fit
	}
	if exact {
		room = room[:len(view.Bytes)]
	}
	if len(room) > h.ringFree() {
		return false
	}
	view.Bytes, h.reserved = room[:len(room):len(room)], view
	return true
}

// Commit ends a reservation, and writes the first length bytes of it.
func (s *Stream) Commit(view *socket.View, length int) (int, error) {
	s.BeginWrite()
	defer s.EndWrite()
	inRing := s.out.reserved == view
	if inRing {
		s.out.reserved = nil
	}
	switch err := socket.CheckCount(length, view.Bytes); {
	case err != nil || length == 0:
		return 0, err
	case !inRing || !s.CanSend() || s.Writable() != nil:
		return s.WriteLocked(view.Bytes[:length], false)
	}
	s.out.stage(length, length > smallWrite)
	s.out.growRing(0)
	return length, nil
}

// Peek waits as Read does, and sets a view to the next unread bytes. Consume must
// follow a success.
func (s *Stream) Peek(view *socket.View, bounce []byte, by socket.Peeker) error {
	return s.BeginPeek(by, func() { view.Bytes = s.in.peek(bounce) })
}

func (h *receiveHalf) peek(bounce []byte) (bytes []byte) {
	h.tuner.wantHeap = true
	switch oldest := h.credits.Oldest(); {
	case h.overflow.Len() > 0:
		bytes = bounce[:h.overflow.Peek(bounce)]
	case h.tuner.onHeap && h.credits.OldestIn(keyOf(h.tuner.region)):
		bytes, h.windowPeeked = oldest[:len(oldest):len(oldest)], true
	default:
		bytes = bounce[:copy(bounce, oldest)]
	}
	return bytes
}

// Consume ends a peek, and takes the first count bytes of it as read.
func (s *Stream) Consume(view *socket.View, count int) error {
	s.Lock()
	defer s.ProgressAndUnlock()
	s.EndPeek()
	s.in.windowPeeked = false
	err := socket.CheckCount(count, view.Bytes)
	if err == nil {
		// Meanwhile they may have overflowed, or been dropped by a close.
		s.in.discard(count)
		s.in.growWindow(count)
	}
	return err
}
