package trunk

import "github.com/rdmaconn/rdmaconn/internal/socket"

// The carrier's memory has the bytes of other streams too, so a program is shown only a
// bounce buffer.

// Reserve implements netconn.InPlace.
func (s *Stream) Reserve(view *socket.View, bounce []byte, _ bool) error {
	s.Lock()
	defer s.Unlock()
	view.Bytes = bounce
	return s.Writable()
}

// Commit implements netconn.InPlace.
func (s *Stream) Commit(view *socket.View, length int) (int, error) {
	if err := socket.CheckCount(length, view.Bytes); err != nil || length == 0 {
		return 0, err
	}
	return s.Write(view.Bytes[:length])
}

// Peek implements netconn.InPlace.
func (s *Stream) Peek(view *socket.View, bounce []byte, by socket.Peeker) error {
	return s.BeginPeek(by, func() {
		s.peeked = s.unread.Peek(bounce)
		view.Bytes = bounce[:s.peeked]
	})
}

// Consume implements netconn.InPlace.
func (s *Stream) Consume(view *socket.View, count int) error {
	s.Lock()
	defer s.ProgressAndUnlock()
	s.EndPeek()
	s.peeked = 0
	err := socket.CheckCount(count, view.Bytes)
	if err == nil {
		s.consumed(s.unread.Drop(count)) // a close may have dropped them meanwhile
	}
	return err
}
