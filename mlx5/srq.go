package mlx5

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
}

func (d *device) CreateSRQ(request driver.SRQRequest) (_ driver.SRQ, err error) {
	if request.XRC != nil {
		return nil, fmt.Errorf("mlx5: %w: XRC", driver.ErrNotOffered)
	}
	// One slot is never posted, and one unit of each is its link.
	if slots, units := d.limits.srqSlots, d.limits.recvWQE/mlx.Unit; request.MaxWR >= slots || request.MaxSGE >= units {
		return nil, fmt.Errorf("mlx5: %w: an SRQ of %d receives of %d segments; the most is %d and %d",
			driver.ErrInvalid, request.MaxWR, request.MaxSGE, int(slots)-1, int(units)-1)
	}
	shape := mlx.SharedShape(request.MaxWR, request.MaxSGE)
	s := &srq{device: d}
	if s.memory, err = d.memory.Alloc(shape.Size()); err != nil {
		return nil, err
	}
	s.SharedQueue = mlx.NewSharedQueue(shape.In(s.memory.Rings), s.memory.Record, int(shape.Stride/mlx.Unit)-1)

	private := createSRQRequest{Ring: uverbs.Address(s.memory.Rings), Record: s.memory.RecordAddress()}
	var response numberResponse
	created, err := d.file.CreateSRQ(request.CreateSRQRequest, uverbs.Private{Request: uverbs.Bytes(&private), Response: uverbs.Bytes(&response)})
	if err != nil {
		return nil, errors.Join(err, d.memory.Free(s.memory))
	}
	s.handle, s.number = created.SRQHandle, driver.SRQNumber(response.Number)
	return s, nil
}

func (s *srq) Handle() uverbs.Handle    { return s.handle }
func (s *srq) Number() driver.SRQNumber { return s.number }

// Destroy cleans no CQ. An SRQ outlives its queue pairs, which have done so.
func (s *srq) Destroy() error {
	return errors.Join(s.device.file.DestroySRQ(s.handle), s.device.memory.Free(s.memory))
}
