package rxe

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

type cq struct {
	device
	ring                 ring
	handle               uverbs.Handle
	armAny, armSolicited func() error
}

func (d device) CreateCQ(request driver.CQRequest) (driver.CQ, error) {
	if request.Timestamps {
		return nil, fmt.Errorf("%w: Soft-RoCE has no timestamps", driver.ErrNotOffered)
	}
	var where mapping
	response, err := d.kernel.CreateCQ(request.CreateCQRequest, uverbs.Private{Response: uverbs.Bytes(&where)})
	if err != nil {
		return nil, err
	}
	c := &cq{
		device: d, handle: response.CQHandle,
		armAny:       d.kernel.PrepareArm(response.CQHandle, false),
		armSolicited: d.kernel.PrepareArm(response.CQHandle, true),
	}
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
		decode(&completions[i], uverbs.View[uverbs.WC](c.ring.slot(first+uint32(i))))
	}
	c.ring.consume(first + uint32(count))
	return count, nil
}

func decode(c *driver.Completion, wc *uverbs.WC) {
	*c = driver.Completion{
		ID:             driver.RequestID(wc.WRID),
		Status:         driver.Status(wc.Status),
		VendorError:    wc.VendorErr,
		QP:             driver.QPNumber(wc.QPNum),
		Kind:           driver.Kind(wc.Opcode),
		Length:         wc.ByteLen,
		SourceQP:       driver.QPNumber(wc.SrcQP),
		SourceLID:      wc.SLID,
		PKeyIndex:      wc.PkeyIndex,
		ServiceLevel:   wc.SL,
		PathBits:       wc.DLIDPathBits,
		HasImmediate:   wc.WCFlags&uverbs.WCWithImm != 0,
		HasInvalidated: wc.WCFlags&uverbs.WCWithInvalidate != 0,
		// The kernel sets this flag on every receive, but only a datagram has a sender.
		HasGRH: wc.WCFlags&uverbs.WCWithGRH != 0 && wc.SrcQP != 0,
	}
	switch {
	case c.HasImmediate:
		c.Immediate = binary.BigEndian.Uint32(wc.ImmData[:])
	case c.HasInvalidated:
		c.Invalidated = driver.RemoteKey(binary.NativeEndian.Uint32(wc.ImmData[:]))
	}
}

func (c *cq) Arm(solicitedOnly bool) error {
	arm := c.armAny
	if solicitedOnly {
		arm = c.armSolicited
	}
	if err := arm(); err != nil {
		return fmt.Errorf("arm CQ: %w", err)
	}
	return nil
}

func (*cq) EventRead() {}

// Resize has the kernel move the completions to a new ring, and maps that.
func (c *cq) Resize(entries int) error {
	var where mapping
	if _, err := c.kernel.ResizeCQ(c.handle, uint32(entries), uverbs.Private{Response: uverbs.Bytes(&where)}); err != nil {
		return err
	}
	resized, err := c.mapRing(where, wcSize)
	if err != nil {
		return err
	}
	old := c.ring
	c.ring = resized
	return c.unmapRing(old)
}

func (c *cq) Destroy() error {
	return errors.Join(c.kernel.DestroyCQ(c.Handle()), c.unmapRing(c.ring))
}
