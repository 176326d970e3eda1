package qlnxr

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A device is one context. All its queues share one doorbell window, and a
// doorbell names its queue by an icid.
type device struct {
	kernel uverbs.Kernel
	file   uverbs.Device
	iwarp  bool
	limits contextLimits

	mapping []byte
	window  *mmio.Page
	pusher  pusher

	lastHandle atomic.Uint64
}

func open(request driver.OpenRequest) (driver.Device, uverbs.GetContextResponse, error) {
	reply, generic, err := getContext(request.File, request.Info)
	if err != nil {
		return nil, generic, err
	}
	registers, err := request.File.MapRegisters(reply.WindowKey, int(reply.WindowSize))
	if err != nil {
		return nil, generic, fmt.Errorf("qlnxr: mapping the doorbell window: %w", err)
	}
	d := &device{
		kernel: request.Kernel, file: request.File, iwarp: request.Info.IWARP, limits: reply.contextLimits,
		mapping: registers.Memory, window: mmio.NewPage(registers.Memory, registers.OnStore),
	}
	d.pusher.window = d.window
	for _, option := range request.Options {
		switch options := option.(type) {
		case Options:
			d.pusher.pushLimits = choosePushLimits(options, &reply, d.iwarp)
		case *Options:
			d.pusher.pushLimits = choosePushLimits(*options, &reply, d.iwarp)
		}
	}
	return d, generic, nil
}

func (d *device) AllocPD() (driver.PD, error) {
	var reply allocPDResponse
	handle, err := d.file.AllocPD(uverbs.Private{Response: uverbs.Bytes(&reply)})
	return driver.PD{Handle: handle, Number: reply.Number}, err
}

// CreateAH leaves the path with the kernel, since no descriptor has room for
// one: only the kernel's own queue pair sends datagrams. For that reason newer
// kernels refuse the command.
func (d *device) CreateAH(pd driver.PD, path driver.Path) (driver.AH, error) {
	handle, err := d.file.CreateAH(pd.Handle, path.AHAttr, uverbs.Private{})
	if errors.Is(err, syscall.EOPNOTSUPP) {
		err = fmt.Errorf("%w: %w", driver.ErrNotOffered, err)
	}
	return driver.AH{InKernel: err == nil, Handle: handle}, err
}

func (d *device) Close() error { return d.file.Unmap(d.mapping) }
