package verbs

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// An XRCDomain is a group of SRQs, and the queue pairs through which XRC senders
// reach any of them.
type XRCDomain struct {
	device *Device
	handle uverbs.Handle
	users  users
}

// AllocXRCDomain makes a domain that belongs to this process alone.
func (d *Device) AllocXRCDomain() (*XRCDomain, error) {
	domain := &XRCDomain{device: d}
	err := parents{&d.users}.adopt(func() (err error) {
		domain.handle, err = d.file.OpenXRCD()
		return offered(err)
	})
	if err != nil {
		return nil, err
	}
	return domain, nil
}

// CreateQP makes the peer of one XRCSend queue pair. It has no queues to post
// to, and works once it is ReadyToReceive. onEvent is as in QPConfig.
func (x *XRCDomain) CreateQP(onEvent func(Event)) (*QP, error) {
	qp := &QP{device: x.device, parents: parents{&x.users}, kind: xrcRecv}
	err := qp.create(onEvent, func() (driver.QP, error) {
		// The domain goes where a PD would.
		created, err := x.device.file.CreateQP(uverbs.CreateQPRequest{
			UserHandle: uint64(qp.name), PDHandle: x.handle, QPType: uverbs.QPTypeXRCRecv,
		}, uverbs.Private{})
		return xrcReceiver{x.device.file, created}, offered(err)
	})
	if err != nil {
		return nil, err
	}
	return qp, nil
}

// Close frees the domain.
func (x *XRCDomain) Close() error {
	if err := x.users.close(); err != nil {
		return err
	}
	defer x.device.users.remove()
	return x.device.file.CloseXRCD(x.handle)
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
