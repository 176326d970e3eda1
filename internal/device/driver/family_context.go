package driver

import (
	"errors"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A familyContext is the Context of a back end of our own.
type familyContext struct {
	Device
	file    uverbs.Device
	vectors uint32
}

func (c familyContext) QueryDevice() (uverbs.QueryDeviceResponse, error) { return c.file.QueryDevice() }
func (c familyContext) Vectors() uint32                                  { return c.vectors }
func (c familyContext) OpenEvents() (uverbs.EventFile, error)            { return c.file.AllocAsyncEvent() }
func (c familyContext) DeallocPD(pd uverbs.Handle) error                 { return c.file.DeallocPD(pd) }
func (c familyContext) DeregMR(mr uverbs.Handle) error                   { return c.file.DeregMR(mr) }
func (c familyContext) OpenXRCD() (uverbs.Handle, error)                 { return c.file.OpenXRCD() }
func (c familyContext) CloseXRCD(domain uverbs.Handle) error             { return c.file.CloseXRCD(domain) }

func (c familyContext) QueryPort(port uint8) (uverbs.QueryPortResponse, error) {
	return c.file.QueryPort(port)
}

func (c familyContext) QueryGID(port uint8, index int) (uverbs.GIDEntry, error) {
	return c.file.QueryGID(port, index)
}

func (c familyContext) QueryPKey(port uint8, index int) (uint16, error) {
	return c.file.QueryPKey(port, index)
}

func (c familyContext) RegMR(request uverbs.RegMRRequest) (uverbs.RegMRResponse, error) {
	if family, ok := c.Device.(Registrar); ok {
		return family.RegMR(request)
	}
	return c.file.RegMR(request, uverbs.Private{})
}

func (c familyContext) CreateCQ(request CQRequest) (_ CQ, channel uverbs.EventFile, err error) {
	if request.CompChannel, err = c.file.CreateCompChannel(); err != nil {
		return nil, nil, err
	}
	if channel, err = c.file.Events(request.CompChannel); err != nil {
		return nil, nil, err
	}
	cq, err := c.Device.CreateCQ(request)
	if err != nil {
		return nil, nil, errors.Join(err, channel.Close())
	}
	return cq, channel, nil
}

func (c familyContext) QueryQP(qp QP, mask uint32) (uverbs.QueryQPResponse, error) {
	return c.file.QueryQP(qp.Handle(), mask)
}

func (c familyContext) SetSRQLimit(srq SRQ, limit uint32) error {
	if family, ok := srq.(LimitSetter); ok {
		return family.SetLimit(limit)
	}
	return c.file.SetSRQLimit(srq.Handle(), limit, uverbs.Private{})
}

func (c familyContext) SRQLimit(srq SRQ) (uint32, error) {
	state, err := c.file.QuerySRQ(srq.Handle())
	return state.SRQLimit, err
}

func (c familyContext) DestroyAH(ah AH) error {
	switch {
	case ah.InKernel:
		return c.file.DestroyAH(ah.Handle)
	case ah.Release != nil:
		return ah.Release()
	}
	return nil
}

func (c familyContext) Close() error { return errors.Join(c.Device.Close(), c.file.Close()) }

func (c familyContext) CreateXRCReceiver(domain uverbs.Handle, userHandle uint64) (QP, error) {
	// The domain goes where a PD would.
	created, err := c.file.CreateQP(uverbs.CreateQPRequest{
		UserHandle: userHandle, PDHandle: domain, QPType: uverbs.QPTypeXRCRecv,
	}, uverbs.Private{})
	return xrcReceiver{c.file, created}, err
}

// An xrcReceiver lives wholly in the kernel, so it is the same for all families.
type xrcReceiver struct {
	file    uverbs.Device
	created uverbs.CreateQPResponse
}

func (r xrcReceiver) Handle() uverbs.Handle { return r.created.QPHandle }
func (r xrcReceiver) Number() QPNumber      { return QPNumber(r.created.QPN) }
func (xrcReceiver) Caps() uverbs.QPCaps     { return uverbs.QPCaps{} }
func (r xrcReceiver) Destroy() error        { return r.file.DestroyQP(r.Handle()) }

func (xrcReceiver) PostSend([]SendRequest) (int, error) { return 0, ErrInvalid }
func (xrcReceiver) PostRecv([]RecvRequest) (int, error) { return 0, ErrInvalid }

func (r xrcReceiver) Modify(request uverbs.ModifyQPRequest) error {
	request.QPHandle = r.Handle()
	return r.file.ModifyQP(request)
}
