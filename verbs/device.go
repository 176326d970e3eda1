package verbs

import (
	"errors"

	"github.com/rdmaconn/rdmaconn/internal/driver"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

// A Device is an open RDMA device.
type Device struct {
	info    DeviceInfo
	limits  Limits
	kernel  uverbs.Kernel
	file    uverbs.Device
	backend driver.Device
	events  *eventRouter
	users   users
}

// Limits are the most that a device offers.
type Limits struct {
	Ports      int
	QPs        int
	QueueDepth int
	Segments   int
	CQEntries  int
}

func openDevice(kernel uverbs.Kernel, info uverbs.DeviceInfo) (*Device, error) {
	backend, err := backendFor(info)
	if err != nil {
		return nil, err
	}
	file, err := kernel.OpenDevice(info)
	if err != nil {
		return nil, err
	}
	d := &Device{info: describe(info), kernel: kernel, file: uverbs.Device{DeviceFile: file}}
	if err := d.start(backend, info); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Device) start(backend driver.Backend, info uverbs.DeviceInfo) error {
	device, opened, err := backend.Open(driver.OpenRequest{Info: info, Kernel: d.kernel, File: d.file})
	if err != nil {
		return err
	}
	d.backend = device

	events, err := d.file.Events(opened.AsyncFD)
	if err != nil {
		return err
	}
	d.events = routeEvents(events)

	limits, err := d.file.QueryDevice()
	d.limits = Limits{
		Ports:      int(limits.PhysPortCnt),
		QPs:        int(limits.MaxQP),
		QueueDepth: int(limits.MaxQPWR),
		Segments:   int(limits.MaxSGE),
		CQEntries:  int(limits.MaxCQE),
	}
	return err
}

// Info identifies the device.
func (d *Device) Info() DeviceInfo { return d.info }

// Limits returns the device's limits.
func (d *Device) Limits() Limits { return d.limits }

// Port is the number of one of a device's ports, counted from 1.
type Port uint8

// PortInfo is the state of a port.
type PortInfo struct {
	// Active says whether the port can carry traffic.
	Active bool
	MTU    MTU
}

// QueryPort returns the present state of a port.
func (d *Device) QueryPort(port Port) (PortInfo, error) {
	if err := d.users.add(); err != nil {
		return PortInfo{}, err
	}
	defer d.users.remove()
	state, err := d.file.QueryPort(uint8(port))
	return PortInfo{Active: state.State == uverbs.PortActive, MTU: MTU(state.ActiveMTU)}, err
}

// Close closes the device.
func (d *Device) Close() error {
	if err := d.users.close(); err != nil {
		return err
	}
	var err error
	if d.events != nil {
		err = d.events.file.Close()
	}
	return errors.Join(err, d.file.Close())
}
