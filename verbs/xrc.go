package verbs

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// An XRCDomain is a group of SRQs, and the queue pairs through which XRC senders
// reach any of them.
type XRCDomain struct {
	device  *Device
	context driver.XRCContext
	handle  uverbs.Handle
	users   users
}

// AllocXRCDomain makes a domain that belongs to this process alone.
func (d *Device) AllocXRCDomain() (*XRCDomain, error) {
	domain := &XRCDomain{device: d}
	err := parents{&d.users}.adopt(func() (err error) {
		var ok bool
		if domain.context, ok = d.context().(driver.XRCContext); !ok {
			return fmt.Errorf("%w: the back end %s has no XRC", ErrNotOffered, d.Backend())
		}
		domain.handle, err = domain.context.OpenXRCD()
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
		receiver, err := x.context.CreateXRCReceiver(x.handle, uint64(qp.name))
		return receiver, offered(err)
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
	return x.context.CloseXRCD(x.handle)
}
