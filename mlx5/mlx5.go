// Package mlx5 is the back end for Mellanox and NVIDIA ConnectX-4 and later
// adapters, and their virtual functions. Programs use it through package verbs.
//
// The queues are rings in the process's memory, which the adapter reads and
// writes by itself. The kernel makes and destroys them; posting, polling and
// arming take no system call.
//
// CQEs are 64 bytes, or 128 where cache lines are. A device has 16 send registers,
// or more if pages exceed 4 KiB. In an RC queue pair with one segment, each send
// request takes the inline size plus 52 bytes, rounded up to 64, and the whole ring
// is a power of two.
//
// It has been compared with the vendor's provider, but has not run on a card.
package mlx5

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

func init() { driver.Register(backend) }

var backend = driver.Backend{
	Name:           "mlx5",
	Driver:         uverbs.DriverMLX5,
	MinABI:         abiVersion,
	MaxABI:         abiVersion,
	Open:           open,
	PCIDriver:      "mlx5_core",
	Module:         "mlx5_ib",
	CheckedAgainst: "the mlx5 provider of rdma-core and an emulated adapter; never a physical card",
}

type device struct {
	file   uverbs.Device
	memory mlx.Allocator

	limits    limits
	cqeStride uint32
	// userIndices is nil if CQEs are of version 0, which has none.
	userIndices *userIndices
	uars        uars
}

func open(request driver.OpenRequest) (driver.Device, uverbs.GetContextResponse, error) {
	d := &device{file: request.File, memory: mlx.Allocator{Kernel: request.Kernel}}
	wanted := contextRequest{
		Registers: wantedRegisters, DedicatedRegisters: dedicatedRegisters, MaxCQEVersion: 1, LibCaps: capSmallUARs,
	}
	var context contextResponse
	response, err := d.file.GetContext(uverbs.Private{Request: uverbs.Bytes(&wanted), Response: uverbs.Bytes(&context)})
	if err == nil {
		err = d.setUp(context)
	}
	if err != nil {
		return nil, uverbs.GetContextResponse{}, errors.Join(err, d.Close())
	}
	return d, response, nil
}

func (d *device) setUp(context contextResponse) error {
	switch context.CQEVersion {
	case 0:
	case 1:
		d.userIndices = &userIndices{}
	default:
		return fmt.Errorf("mlx5: the kernel announces CQEs of version %d", context.CQEVersion)
	}
	// A write of half a cache line makes the host read the other half first.
	if d.cqeStride = cqeSize; context.CacheLineSize == 2*cqeSize {
		d.cqeStride = 2 * cqeSize
	}
	d.limits = limitsOf(context)
	return d.uars.open(d.file, context)
}

func (d *device) AllocPD() (driver.PD, error) {
	var response pdResponse
	handle, err := d.file.AllocPD(uverbs.Private{Response: uverbs.Bytes(&response)})
	return driver.PD{Handle: handle, Number: response.Number}, err
}

func (d *device) Close() error { return d.uars.close(d.file) }
