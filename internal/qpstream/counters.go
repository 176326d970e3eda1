package qpstream

import (
	"github.com/rdmaconn/rdmaconn/internal/counters"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// Counters returns a snapshot. It also works after Close.
func (s *Stream) Counters() counters.Counters {
	s.Lock()
	defer s.Unlock()
	c := counters.Counters{
		BytesSent: uint64(s.out.posted), BytesReceived: s.in.received,
		InlineSends: s.out.inlineSends, RDMAWrites: s.out.rdmaWrites,
		Doorbells: s.out.queue.doorbells, CreditStall: s.out.stall.Read(),
	}
	c.Registered = s.registered()
	return c
}

func (s *Stream) registered() int {
	if s.State() == socket.Released {
		return 0
	}
	return len(s.memory.shared.Bytes()) + len(s.memory.private.Bytes()) +
		s.in.tuner.registered() + s.out.tuner.registered() + s.mappings.registered() + s.registrar.registered()
}

// Total implements counters.Source.
func (s *Stream) Total() counters.Total {
	return counters.Total{Counters: s.Counters(), Started: 1, Open: 1}
}
