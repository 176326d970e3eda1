package siw

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

type srq struct {
	device
	handle uverbs.Handle
	ring   ring
}

func (d device) CreateSRQ(request driver.SRQRequest) (driver.SRQ, error) {
	if request.XRC != nil {
		return nil, fmt.Errorf("%w: siw has no XRC", driver.ErrNotOffered)
	}
	var private createSRQResponse
	created, err := d.kernel.CreateSRQ(request.CreateSRQRequest, uverbs.Private{Response: uverbs.Bytes(&private)})
	if err != nil {
		return nil, err
	}
	s := &srq{device: d, handle: created.SRQHandle}
	if s.ring, err = d.mapRing(private.SRQKey, private.NumRQE, recvSlotSize, 0); err != nil {
		return nil, errors.Join(err, s.Destroy())
	}
	return s, nil
}

func (s *srq) Handle() uverbs.Handle       { return s.handle }
func (*srq) Number() driver.SRQNumber      { return 0 }
func (s *srq) Caps() (depth, segments int) { return int(s.ring.slots), maxSegments }

func (s *srq) PostRecv(requests []driver.RecvRequest) (int, error) { return s.ring.postRecv(requests) }

func (s *srq) Destroy() error { return errors.Join(s.kernel.DestroySRQ(s.handle), s.unmapRing(s.ring)) }
