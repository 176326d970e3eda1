package rxe

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

type srq struct {
	device
	handle   uverbs.Handle
	number   driver.SRQNumber
	segments int
	ring     ring
}

func (d device) CreateSRQ(request driver.SRQRequest) (driver.SRQ, error) {
	if request.XRC != nil {
		return nil, fmt.Errorf("%w: Soft-RoCE has no XRC", driver.ErrNotOffered)
	}
	var private createSRQResponse
	created, err := d.kernel.CreateSRQ(request.CreateSRQRequest, uverbs.Private{Response: uverbs.Bytes(&private)})
	if err != nil {
		return nil, err
	}
	s := &srq{device: d, handle: created.SRQHandle, number: driver.SRQNumber(private.SRQNum), segments: int(created.MaxSGE)}
	if s.ring, err = d.mapRing(private.Ring, recvSlotSize+s.segments*segmentSize); err != nil {
		return nil, errors.Join(err, s.Destroy())
	}
	return s, nil
}

func (s *srq) Handle() uverbs.Handle       { return s.handle }
func (s *srq) Number() driver.SRQNumber    { return s.number }
func (s *srq) Caps() (depth, segments int) { return int(s.ring.mask), s.segments }

func (s *srq) PostRecv(requests []driver.RecvRequest) (int, error) {
	return post(&s.ring, requests, writeRecv)
}

// SetLimit sends the address for a resized ring's mapping, which the kernel
// demands even when it has no use for it.
func (s *srq) SetLimit(limit uint32) error {
	var nowhere uint64
	return s.kernel.SetSRQLimit(s.handle, limit, uverbs.Private{Request: uverbs.Bytes(&nowhere)})
}

func (s *srq) Destroy() error {
	return errors.Join(s.kernel.DestroySRQ(s.handle), s.unmapRing(s.ring))
}
