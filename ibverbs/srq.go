//go:build linux && (amd64 || arm64)

package ibverbs

import (
	"errors"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

type srq struct {
	device *context
	ibv    *ibvSRQ
	caps   ibvSRQAttr
	recvQueue
}

func (c *context) CreateSRQ(request driver.SRQRequest) (driver.SRQ, error) {
	pd := c.pds.get(request.PDHandle)
	attr := ibvSRQInitAttr{SRQContext: request.UserHandle, Attr: ibvSRQAttr{MaxWR: request.MaxWR, MaxSGE: max(request.MaxSGE, 1)}}
	ibv, err := create(c.lib, "ibv_create_srq", func() *ibvSRQ { return c.lib.createSRQ(pd, &attr) })
	if err != nil {
		return nil, err
	}
	// Soft-RoCE on Linux 6.1 tells of its rounding up only when it is asked.
	if found := (ibvSRQAttr{}); c.lib.querySRQ(ibv, &found) == 0 {
		attr.Attr.MaxWR = max(attr.Attr.MaxWR, found.MaxWR)
	}
	s := &srq{device: c, ibv: ibv, caps: attr.Attr, recvQueue: recvQueue{quirks: c.quirks}}
	if err := s.alloc(c.lib, call{c.ibv.PostSRQRecv, [3]uintptr{addressOf(ibv)}}, s.caps.MaxSGE); err != nil {
		return nil, errors.Join(err, s.Destroy())
	}
	return s, nil
}

func (s *srq) Handle() uverbs.Handle       { return s.ibv.Handle }
func (*srq) Number() driver.SRQNumber      { return 0 }
func (s *srq) Caps() (depth, segments int) { return int(s.caps.MaxWR), int(s.caps.MaxSGE) }

func (c *context) SetSRQLimit(of driver.SRQ, limit uint32) error {
	return c.lib.do("ibv_modify_srq", func() int32 {
		return c.lib.modifySRQ(of.(*srq).ibv, &ibvSRQAttr{SRQLimit: limit}, uverbs.SRQAttrLimit)
	})
}

func (c *context) SRQLimit(of driver.SRQ) (uint32, error) {
	var attr ibvSRQAttr
	err := c.lib.do("ibv_query_srq", func() int32 { return c.lib.querySRQ(of.(*srq).ibv, &attr) })
	return attr.SRQLimit, err
}

func (s *srq) Destroy() error {
	lib := s.device.lib
	s.free(lib)
	return s.device.destroy("ibv_destroy_srq", func() int32 { return lib.destroySRQ(s.ibv) })
}
