package mthca

import (
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// An srq is a list through a ring. Each slot begins with the address of the next.
type srq struct {
	context *context
	spec    emulator.SRQSpec
	ring    slots
	next    uint32 // a slot

	fetched []emulator.Recv // on Tavor
	record  record
	taken   uint16 // follows the record
}

func (x *context) CreateSRQ(spec emulator.SRQSpec, private uverbs.Private) (_ emulator.SRQ, err error) {
	request, err := emulator.DriverRequest(private, 16, 16)
	if err != nil {
		return nil, err
	}
	s := &srq{context: x, spec: spec, ring: x.newSlots(spec.Depth+1, (1+spec.Segments)*unitSize)}
	if !x.memFree && s.ring.size > x.maxDescriptor {
		return nil, syscall.EINVAL
	}
	if s.ring.region, err = spec.Regions.Hold(spec.PD, host.Uint32(request), int(s.ring.end()), false); err != nil {
		return nil, err
	}
	if s.record, err = x.pinRecord(spec.Memory, request[8:], request[4:], sharedRecord, spec.Number); err != nil {
		return nil, err
	}
	if err := respond(private, spec.Number); err != nil {
		return nil, err
	}
	x.srqs[spec.Number] = s
	return s, nil
}

func (s *srq) Caps() (depth, segments uint32) { return s.ring.count - 1, s.spec.Segments }

func (s *srq) Posted() int {
	if s.context.memFree {
		return int(uint16(s.record.count()) - s.taken)
	}
	return len(s.fetched)
}

// doorbell is a Tavor's, which wants each descriptor but the last to say that
// another follows.
func (s *srq) doorbell(first uint32, count int) {
	sound := first == s.ring.address(s.next)
	for range count {
		follows := linkIn(s.ring.at(s.next)).counted
		s.fetched = append(s.fetched, s.follow(sound))
		sound = follows
	}
}

func (s *srq) NextRecv() (emulator.Recv, bool) {
	if !s.context.memFree {
		return pop(&s.fetched)
	}
	posted := s.Posted()
	if posted == 0 {
		return emulator.Recv{}, false
	}
	s.taken++
	return s.follow(posted < int(s.ring.count)), true
}

// follow reads a whole slot, and moves on along its link.
func (s *srq) follow(sound bool) emulator.Recv {
	slot := s.ring.at(s.next)
	onward := linkIn(slot)
	next := onward.address / s.ring.size
	sound = sound && onward.opcode == 1 && next != s.next && onward.address == s.ring.address(next)
	recv := parseRecv(slot, s.ring.size/unitSize, true, sound)
	recv.Tag, s.next = tag(s.next, 0, 0), next%s.ring.count
	return recv
}

func (s *srq) Destroy() { delete(s.context.srqs, s.spec.Number) }
