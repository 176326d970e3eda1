package qlnxr

import (
	"math"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// An srq has no doorbell. The firmware reads how much has been posted from the
// process's memory.
type srq struct {
	spec   emulator.SRQSpec
	ring   workQueue
	posted *[2]uint32 // elements, then requests
	// What has been fetched, in the same two units.
	elements, requests uint32
}

func (c *context) CreateSRQ(spec emulator.SRQSpec, private uverbs.Private) (emulator.SRQ, error) {
	request, err := emulator.DriverRequest(private, 24, 24)
	if err != nil {
		return nil, err
	}
	// The driver reports every other failure alike, the memlock limit included.
	memory, err := pinRing(spec.Memory, request[8:])
	if err != nil || le.Uint64(request)%8 != 0 {
		return nil, syscall.EFAULT
	}
	producers, err := spec.Memory.Pin(le.Uint64(request), 8)
	if err != nil {
		return nil, syscall.EFAULT
	}
	copy(private.Response, le.AppendUint64(nil, uint64(spec.Number)))
	return &srq{spec: spec, ring: workQueue{memory: memory}, posted: uverbs.View[[2]uint32](producers)}, nil
}

func (s *srq) Caps() (depth, segments uint32) { return s.spec.Depth, s.spec.Segments }

func (s *srq) Posted() int { return int(mmio.Load32(&s.posted[1]) - s.requests) }

func (s *srq) NextRecv() (emulator.Recv, bool) {
	if s.Posted() == 0 {
		return emulator.Recv{}, false
	}
	header := s.ring.take(1)
	recv, count := emulator.Recv{Tag: emulator.Tag{Index: s.spec.Number, ID: le.Uint64(header)}}, uint32(header[8])
	if count > maxSegments || 1+count > mmio.Load32(&s.posted[0])-s.elements {
		recv.Fault, count = driver.LocalOperationError, 0
	}
	recv.Segments = parseScatter(s.ring.take(int(count)), math.MaxUint32)
	s.elements += 1 + count
	s.requests++
	return recv, true
}

func (s *srq) Destroy() {}
