package emulator

import (
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

type srq struct {
	users
	pinner
	ring       SRQ
	pd         *pd
	number     uint32
	userHandle uint64
	limit      uint32 // zero unless an event is wanted
}

func (c *command) createSRQ(r *uverbs.CreateSRQRequest) (response uverbs.CreateSRQResponse, _ error) {
	owner, err := find[*pd](c.deviceFile, r.PDHandle)
	if err != nil || r.MaxWR == 0 || r.MaxWR > c.device.model.QueueDepth || r.MaxSGE > c.device.model.Segments {
		return response, syscall.EINVAL
	}
	s := &srq{pinner: pinner{file: c.deviceFile}, pd: owner, userHandle: r.UserHandle}
	if s.number, err = c.device.srqs.vacancy(); err != nil {
		return response, err
	}
	s.ring, err = c.context.CreateSRQ(SRQSpec{
		Number: s.number, Depth: r.MaxWR, Segments: r.MaxSGE, PD: owner.number, Memory: &s.pinner, Regions: &s.pinner,
	}, c.private)
	if err != nil {
		s.release()
		return response, err
	}
	c.device.srqs.entries[s.number] = s
	owner.users++
	response.SRQHandle = c.add(s)
	response.MaxWR, response.MaxSGE = s.ring.Caps()
	return response, nil
}

func (c *command) modifySRQ(r *uverbs.ModifySRQRequest) (none struct{}, _ error) {
	s, err := find[*srq](c.deviceFile, r.SRQHandle)
	if err != nil {
		return none, err
	}
	if depth, _ := s.ring.Caps(); r.AttrMask != uverbs.SRQAttrLimit || r.SRQLimit > depth {
		return none, syscall.EINVAL
	}
	s.limit = r.SRQLimit
	return none, nil
}

func (c *command) querySRQ(r *uverbs.DestroyRequest) (response uverbs.QuerySRQResponse, _ error) {
	s, err := find[*srq](c.deviceFile, r.Handle)
	if err != nil {
		return response, err
	}
	response.SRQLimit = s.limit
	response.MaxWR, response.MaxSGE = s.ring.Caps()
	return response, nil
}

func (s *srq) next() (Recv, bool) {
	recv, ok := s.ring.NextRecv()
	if ok && s.limit > 0 && s.ring.Posted() < int(s.limit) {
		s.limit = 0
		s.file.raise(eventSRQLimit, s.userHandle)
	}
	return recv, ok
}

func (s *srq) destroy() {
	s.ring.Destroy()
	s.release()
	delete(s.file.device.srqs.entries, s.number)
	s.pd.users--
}
