package rxe

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/driver"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

type cq struct {
	device
	ring   ring
	handle uverbs.Handle
	arm    func() error
}

func (d device) CreateCQ(request uverbs.CreateCQRequest) (driver.CQ, error) {
	var where mapping
	response, err := d.kernel.CreateCQ(request, uverbs.Private{Response: uverbs.Bytes(&where)})
	if err != nil {
		return nil, err
	}
	c := &cq{device: d, handle: response.CQHandle, arm: d.kernel.PrepareArm(response.CQHandle)}
	if c.ring, err = d.mapRing(where, wcSize); err != nil {
		return nil, errors.Join(err, c.Destroy())
	}
	return c, nil
}

func (c *cq) Handle() uverbs.Handle { return c.handle }
func (c *cq) Entries() int          { return int(c.ring.mask) }

func (c *cq) Poll(completions []driver.Completion) (int, error) {
	first, count := c.ring.filled()
	count = min(count, len(completions))
	if count == 0 {
		return 0, nil
	}
	for i := range count {
		wc := uverbs.View[uverbs.WC](c.ring.slot(first + uint32(i)))
		completions[i] = driver.Completion{
			ID:           driver.RequestID(wc.WRID),
			Status:       driver.Status(wc.Status),
			VendorError:  wc.VendorErr,
			QP:           driver.QPNumber(wc.QPNum),
			Kind:         driver.Kind(wc.Opcode),
			Length:       wc.ByteLen,
			Immediate:    binary.BigEndian.Uint32(wc.ImmData[:]),
			HasImmediate: wc.WCFlags&uverbs.WCWithImm != 0,
		}
	}
	c.ring.consume(first + uint32(count))
	return count, nil
}

func (c *cq) Arm() error {
	if err := c.arm(); err != nil {
		return fmt.Errorf("arm CQ: %w", err)
	}
	return nil
}

func (c *cq) Destroy() error {
	return errors.Join(c.kernel.DestroyCQ(c.Handle()), c.unmapRing(c.ring))
}
