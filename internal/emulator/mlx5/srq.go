package mlx5

import (
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// An srq is a list through a ring. Each slot begins with the number of the next.
type srq struct {
	spec   emulator.SRQSpec
	ring   slots
	record []byte
	next   uint32 // a slot
	taken  uint16 // follows the record
}

func (x *context) CreateSRQ(spec emulator.SRQSpec, private uverbs.Private) (_ emulator.SRQ, err error) {
	const signature = 1
	request, err := emulator.DriverRequest(private, 20, 32)
	if err != nil {
		return nil, err
	}
	stride := max(32, int(ceilPowerOfTwo(spec.Segments+1))*unitSize)
	switch {
	case spec.Depth >= maxRingSlots || stride > maxRecvDescriptor || !blank(request[20:24]) || !blank(request[28:]):
		return nil, syscall.EINVAL
	case host.Uint32(request[16:])&signature != 0:
		return nil, syscall.EOPNOTSUPP
	}
	s := &srq{spec: spec, ring: slots{size: stride}}
	if s.ring.memory, err = pinRing(spec.Memory, request, stride*int(ceilPowerOfTwo(spec.Depth+1)), blockSize); err != nil {
		return nil, err
	}
	if s.record, err = pinRecord(spec.Memory, request, 4); err != nil {
		return nil, err
	}
	copy(private.Response, padded(host.AppendUint32(nil, spec.Number), 8))
	return s, nil
}

func (s *srq) Caps() (depth, segments uint32) { return s.ring.count() - 1, s.spec.Segments }

func (s *srq) Posted() int { return int(uint16(load(s.record)) - s.taken) }

// NextRecv passes the SRQ's number to the CQ in the tag.
func (s *srq) NextRecv() (emulator.Recv, bool) {
	posted := s.Posted()
	if posted == 0 {
		return emulator.Recv{}, false
	}
	slot := s.ring.at(s.next)
	recv := parseRecv(slot[unitSize:], s.next)
	recv.Tag.ID = uint64(s.spec.Number)
	link := uint32(card.Uint16(slot[2:]))
	if link >= s.ring.count() || link == s.next || posted >= int(s.ring.count()) {
		recv.Fault = driver.LocalOperationError
	}
	s.next = link % s.ring.count()
	s.taken++
	return recv, true
}

func (s *srq) Destroy() {}
