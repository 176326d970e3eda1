package mlx4

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

type srq struct {
	*mlx.SharedQueue
	device *device
	memory mlx.Memory
	handle uverbs.Handle
	number driver.SRQNumber
	xrcCQ  *cq // nil unless this is an XRC SRQ
}

func (d *device) CreateSRQ(request driver.SRQRequest) (_ driver.SRQ, err error) {
	if request.MaxWR >= maxSlots || request.MaxSGE > maxSegments {
		return nil, fmt.Errorf("mlx4: %w: an SRQ of %d receives of %d segments", driver.ErrInvalid, request.MaxWR, request.MaxSGE)
	}
	size := mlx.SharedShape(request.MaxWR, request.MaxSGE)
	s := &srq{device: d}
	if s.memory, err = d.memory.Alloc(size.Size()); err != nil {
		return nil, err
	}
	ring := size.In(s.memory.Rings)
	endAllLists(ring)
	s.SharedQueue = mlx.NewSharedQueue(ring, s.memory.Record, int(request.MaxSGE))

	var (
		created  uverbs.CreateSRQResponse
		response numberResponse
	)
	if xrc := request.XRC; xrc == nil {
		created, err = d.file.CreateSRQ(request.CreateSRQRequest, ringPrivate(s.memory, &response))
	} else {
		s.xrcCQ = xrc.CQ.(*cq)
		created, err = d.file.CreateXRCSRQ(request.CreateSRQRequest, xrc.Domain, s.xrcCQ.handle, ringPrivate(s.memory, &response))
	}
	if err != nil {
		return nil, errors.Join(err, d.memory.Free(s.memory))
	}
	s.handle, s.number = created.SRQHandle, driver.SRQNumber(response.Number)
	if s.xrcCQ != nil {
		s.xrcCQ.xrcSRQs.Add(s.number, s)
	}
	return s, nil
}

// endAllLists is for the entries that no request can reach. The adapter reads a list
// to the end of its slot, so they must end it too.
func endAllLists(r mlx.Ring) {
	for index := range r.Slots {
		for list := r.Slot(index)[linkSize:]; len(list) > 0; list = list[dataSize:] {
			uverbs.View[mlx.DataSegment](list).Key = mlx.Big32(mlx.EndKey)
		}
	}
}

func (s *srq) Handle() uverbs.Handle    { return s.handle }
func (s *srq) Number() driver.SRQNumber { return s.number }

// Destroy cleans only for XRC. Other SRQs outlive their queue pairs, which have
// done so.
func (s *srq) Destroy() error {
	err := s.device.file.DestroySRQ(s.handle)
	if s.xrcCQ != nil {
		s.xrcCQ.xrcSRQs.Remove(s.number, s)
	}
	return errors.Join(err, s.device.memory.Free(s.memory))
}
