package mlx4

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// An srq is a list through a ring. Each slot begins with the number of the next.
type srq struct {
	ring     slots
	record   []byte
	segments uint32
	next     uint32 // a slot
	taken    uint16 // follows the record
}

func (x *context) CreateSRQ(spec emulator.SRQSpec, private uverbs.Private) (_ emulator.SRQ, err error) {
	request, err := emulator.DriverRequest(private, 16, 16)
	if err != nil {
		return nil, err
	}
	stride := max(32, int(ceilPowerOfTwo(spec.Segments+1))*unitSize)
	s := &srq{ring: slots{size: stride}, segments: spec.Segments}
	if s.ring.memory, err = pinRing(spec.Memory, request, stride*int(ceilPowerOfTwo(spec.Depth+1))); err != nil {
		return nil, err
	}
	if s.record, err = pinRecord(spec.Memory, request, 4); err != nil {
		return nil, err
	}
	return s, respondNumber(private, spec.Number)
}

func (s *srq) Caps() (depth, segments uint32) { return s.ring.count() - 1, s.segments }

func (s *srq) Posted() int { return int(uint16(load(s.record)) - s.taken) }

func (s *srq) NextRecv() (emulator.Recv, bool) {
	posted := s.Posted()
	if posted == 0 {
		return emulator.Recv{}, false
	}
	slot := s.ring.at(s.next)
	recv := parseRecv(slot[unitSize:], s.next)
	link := uint32(card.Uint16(slot[2:]))
	if link >= s.ring.count() || link == s.next || posted >= int(s.ring.count()) {
		recv.Fault = driver.LocalOperationError
	}
	s.next = link % s.ring.count()
	s.taken++
	return recv, true
}

func (s *srq) Destroy() {}
