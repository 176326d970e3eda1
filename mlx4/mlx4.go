// Package mlx4 is the back end for Mellanox ConnectX, ConnectX-2 and ConnectX-3
// adapters. Programs use it through package verbs.
//
// The queues are rings in the process's memory, which the adapter reads and
// writes by itself. The kernel makes and destroys them; posting, polling and
// arming take no system call.
//
// It has been compared with the vendor's provider, but has not run on a card.
package mlx4

import (
	"errors"
	"fmt"
	"os"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

func init() { driver.Register(backend) }

var backend = driver.Backend{
	Name:           "mlx4",
	Driver:         uverbs.DriverMLX4,
	MinABI:         abiWithoutCaps,
	MaxABI:         abiWithCaps,
	Open:           open,
	PCIDriver:      "mlx4_core",
	Module:         "mlx4_ib",
	CheckedAgainst: "the mlx4 provider of rdma-core and an emulated adapter; never a physical card",
}

var pageSize = os.Getpagesize()

// Registers in the doorbell page.
const (
	sendDoorbell = 0x14
	cqDoorbell   = 0x20
)

type device struct {
	file uverbs.Device

	cqeStride uint32
	capFlags  uint32
	ethernet  map[uint8]bool // by port

	mappings  [][]byte
	doorbells *mmio.Page
	blueFlame blueFlame
	memory    mlx.Allocator
}

func open(request driver.OpenRequest) (driver.Device, uverbs.GetContextResponse, error) {
	d := &device{file: request.File, memory: mlx.Allocator{Kernel: request.Kernel}}
	response, context, err := d.getContext(request.Info.ABI)
	if err == nil {
		err = d.setUp(context)
	}
	if err != nil {
		return nil, uverbs.GetContextResponse{}, errors.Join(err, d.Close())
	}
	return d, response, nil
}

// getContext returns the driver's answer in the newer ABI's form.
func (d *device) getContext(abi int) (response uverbs.GetContextResponse, context contextResponse, err error) {
	if abi == abiWithoutCaps {
		var old oldContextResponse
		response, err = d.file.GetContext(uverbs.Private{Response: uverbs.Bytes(&old)})
		return response, contextResponse{BFRegSize: old.BFRegSize}, err
	}
	response, err = d.file.GetContext(uverbs.Private{Response: uverbs.Bytes(&context)})
	return response, context, err
}

func (d *device) setUp(context contextResponse) (err error) {
	d.cqeStride = cqeSize
	if context.DevCaps&capLargeCQE != 0 {
		d.cqeStride = context.CQESize
	}
	if d.cqeStride < cqeSize || d.cqeStride > maxCQEStride || d.cqeStride != mlx.PowerOfTwo(d.cqeStride) {
		return fmt.Errorf("mlx4: the kernel announces CQEs of %d bytes", d.cqeStride)
	}
	if err := d.queryPorts(); err != nil {
		return err
	}
	if d.doorbells, err = d.mapPage(doorbellPage); err != nil {
		return fmt.Errorf("mlx4: mapping the doorbells: %w", err)
	}
	d.mapBlueFlame(uint32(context.BFRegSize))
	return nil
}

// queryPorts learns the link layers once. To change one, the kernel removes the
// device and adds it again.
func (d *device) queryPorts() error {
	attributes, err := d.file.QueryDevice()
	if err != nil {
		return err
	}
	d.capFlags, d.ethernet = attributes.DeviceCapFlags, map[uint8]bool{}
	for i := range attributes.PhysPortCnt {
		port, err := d.file.QueryPort(i + 1)
		if err != nil {
			return err
		}
		d.ethernet[i+1] = port.LinkLayer == uverbs.LinkEthernet
	}
	return nil
}

// mapBlueFlame cannot fail: without BlueFlame a send is only a little slower.
func (d *device) mapBlueFlame(size uint32) {
	if size < 2*line || size != mlx.PowerOfTwo(size) || int(size) > pageSize {
		return
	}
	if page, err := d.mapPage(blueFlamePage); err == nil {
		d.blueFlame = blueFlame{page: page, bufferSize: int(size / 2)}
	}
}

func (d *device) mapPage(number int) (*mmio.Page, error) {
	registers, err := d.file.MapRegisters(uint64(number*pageSize), pageSize)
	if err != nil {
		return nil, err
	}
	d.mappings = append(d.mappings, registers.Memory)
	return mmio.NewPage(registers.Memory, registers.OnStore), nil
}

func (d *device) AllocPD() (driver.PD, error) {
	var response numberResponse
	handle, err := d.file.AllocPD(uverbs.Private{Response: uverbs.Bytes(&response)})
	return driver.PD{Handle: handle, Number: response.Number}, err
}

func (d *device) Close() (err error) {
	for _, mapping := range d.mappings {
		err = errors.Join(err, d.file.Unmap(mapping))
	}
	return err
}
