package qlnxr

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// An srqID is the firmware's name for a shared receive queue.
type srqID uint16

// producers take the place of a doorbell: the firmware reads them when it needs
// a receive. Both are running totals.
type producers struct {
	elements, requests uint32
}

// An srq keeps nothing about its requests. Each descriptor starts with a header
// that holds the request's ID, and the CQE repeats that.
type srq struct {
	resources
	handle          uverbs.Handle
	id              srqID
	depth, segments int
	xrcCQ           *cq // or nil

	// The post owns these three.
	chain
	produced  producers
	published *producers

	// inUse goes up before a request is published, and down in the poll of any CQ.
	inUse atomic.Int32
}

func (d *device) CreateSRQ(request driver.SRQRequest) (driver.SRQ, error) {
	depth, err := depthWithin("shared receive", request.MaxWR, d.limits.SRQDepth)
	switch {
	case err != nil:
		return nil, err
	case request.MaxSGE > maxSegments: // which the driver logs, and lets pass
		return nil, fmt.Errorf("%w: %d segments; a descriptor holds %d", driver.ErrInvalid, request.MaxSGE, maxSegments)
	case request.XRC != nil && d.iwarp:
		return nil, fmt.Errorf("%w: XRC needs RoCE", driver.ErrNotOffered)
	}
	request.MaxWR = depth
	s := &srq{resources: resources{device: d}, depth: int(depth), segments: int(request.MaxSGE)}
	if err := s.create(request); err != nil {
		return nil, errors.Join(err, s.release())
	}
	if request.XRC != nil {
		s.xrcCQ = request.XRC.CQ.(*cq)
		s.xrcCQ.xrcSRQs.Add(s.id, s)
	}
	return s, nil
}

func (s *srq) create(request driver.SRQRequest) (err error) {
	if err = s.alloc(&s.resources, s.depth*(1+int(s.device.limits.RecvElements))); err != nil {
		return err
	}
	page, err := s.allocRing(len(uverbs.Bytes(&s.produced)))
	if err != nil {
		return err
	}
	s.published = uverbs.View[producers](page)

	var (
		ring    = extentOf(s.memory)
		where   = createSRQRequest{Producers: uverbs.Address(page), Address: ring.Address, Size: ring.Size}
		reply   createSRQResponse
		private = uverbs.Private{Request: uverbs.Bytes(&where), Response: uverbs.Bytes(&reply)}
		created uverbs.CreateSRQResponse
	)
	if xrc := request.XRC; xrc != nil {
		created, err = s.device.file.CreateXRCSRQ(request.CreateSRQRequest, xrc.Domain, xrc.CQ.Handle(), private)
	} else {
		created, err = s.device.file.CreateSRQ(request.CreateSRQRequest, private)
	}
	s.handle, s.id = created.SRQHandle, reply.ID
	return err
}

func (s *srq) Handle() uverbs.Handle { return s.handle }

// Number comes from the driver's reply, since the generic one leaves it zero.
func (s *srq) Number() driver.SRQNumber    { return driver.SRQNumber(s.id) }
func (s *srq) Caps() (depth, segments int) { return s.depth, s.segments }

func (s *srq) PostRecv(requests []driver.RecvRequest) (count int, err error) {
	room := s.depth - int(s.inUse.Load())
	for ; count < len(requests); count++ {
		request := &requests[count]
		if len(request.Segments) > maxSegments {
			err = errSegments(request.Segments)
			break
		}
		if count == room {
			err = driver.ErrQueueFull
			break
		}
		header := s.produce()
		le.PutUint64(header[0:], uint64(request.ID))
		header[8] = uint8(len(request.Segments))
		for _, segment := range request.Segments {
			s.putScatter(segment, 0)
		}
		s.produced.elements += 1 + uint32(len(request.Segments))
		s.produced.requests++
	}
	if count > 0 {
		s.inUse.Add(int32(count))
		// The firmware must see the descriptors, then their elements counted, and
		// only then the requests.
		mmio.Publish32(&s.published.elements, s.produced.elements)
		mmio.Publish32(&s.published.requests, s.produced.requests)
	}
	return count, err
}

// retire gives back the room of one request. It reports false if there is none.
func (s *srq) retire() bool {
	for {
		inUse := s.inUse.Load()
		if inUse == 0 || s.inUse.CompareAndSwap(inUse, inUse-1) {
			return inUse != 0
		}
	}
}

func (s *srq) Destroy() error {
	err := s.device.file.DestroySRQ(s.handle)
	if s.xrcCQ != nil {
		s.xrcCQ.xrcSRQs.Remove(s.id, s)
	}
	return errors.Join(err, s.release())
}
