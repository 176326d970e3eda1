package qpstream

import (
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// Close is the socket's, and returns only when the peer can write no mapping any more.
func (s *Stream) Close() error {
	err := s.Socket.Close()
	s.Lock()
	hasMapped := s.mappings.encoded != nil
	s.Unlock()
	if hasMapped {
		s.registrar.flush()
	}
	return err
}

// release gives up the QP and all pinned memory. It runs once, with no lock held. Errors
// from the device are dropped: a failed one refuses everything, and frees it all when it
// is closed.
func (s *Stream) release() {
	// A hang-up can overtake the completions of the messages before it.
	_ = s.qp.Fail()
	s.slot.Drain()
	s.slot.Detach()
	s.pool.remove(s)

	s.Lock()
	s.mappings.dropAll()
	s.in.release()
	if s.out.keeping() && !s.Is(socket.Closed) {
		s.out.kept = s.out.appendFrom(nil, s.out.taken)
	}
	s.out.release()
	s.memory = baseMemory{}
	for _, timer := range []*time.Timer{s.keepAlive.timer, s.watchdog.timer, s.shrinkTimer} {
		if timer != nil {
			timer.Stop()
		}
	}
	s.Finish()
	s.tellUpper()
	s.ProgressAndUnlock()

	// No command for memory can follow these, so the QP is closed with no lock held.
	// That can take seconds, and must not hold up Map, Unmap or Close.
	s.registrar.flush()
	_ = s.qp.Close()
	s.slot.Free()
}
