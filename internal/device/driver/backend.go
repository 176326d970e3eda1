package driver

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A Backend describes one device family, and opens its devices.
type Backend struct {
	// Name is that of its package.
	Name   string
	Driver uverbs.DriverID
	// MinABI and MaxABI bound the driver ABIs whose layouts the back end knows.
	MinABI, MaxABI int
	// Open makes the context of a freshly opened device.
	Open func(OpenRequest) (Device, uverbs.GetContextResponse, error)

	// Software says that the kernel is the device. Its rings are not pinned, and
	// its sends are slow.
	Software bool
	// PCIDriver is set if one kernel driver binds the adapter, and Module must be
	// loaded as well to give it an RDMA device. The doctor looks for that.
	PCIDriver, Module string
	// CheckedAgainst tells the doctor's user what the back end has been tested with.
	CheckedAgainst string

	openBridge func(OpenRequest) (Context, error) // in place of Open
}

// OpenContext opens a device. Options that name other back ends are ignored.
func (b Backend) OpenContext(kernel uverbs.Kernel, info uverbs.DeviceInfo, options []Option) (Context, error) {
	file, err := kernel.OpenDevice(info)
	if err != nil {
		return nil, err
	}
	request := OpenRequest{Info: info, Kernel: kernel, File: uverbs.Device{DeviceFile: file}}
	for _, option := range options {
		if option != nil && option.BackendName() == b.Name {
			request.Options = append(request.Options, option)
		}
	}
	context, err := b.open(request)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return context, nil
}

func (b Backend) open(request OpenRequest) (Context, error) {
	if b.openBridge != nil {
		return b.openBridge(request)
	}
	device, opened, err := b.Open(request)
	return familyContext{device, request.File, opened.NumCompVectors}, err
}

// An OpenRequest is what a back end has to work with.
type OpenRequest struct {
	Info uverbs.DeviceInfo
	// Kernel allocates rings.
	Kernel uverbs.Kernel
	// File has had no command yet.
	File uverbs.Device
	// Options are those of the user's that name this back end.
	Options []Option
}

// An Option tunes one back end. The others never see it.
type Option interface {
	// BackendName is the Name of the Backend that understands the option.
	BackendName() string
}

// backends is written only while packages are initialized, so it needs no lock.
var backends []Backend

// Register adds a family. Call it only from an init function.
func Register(backend Backend) { backends = append(backends, backend) }

// Backends yields the registered families.
func Backends() iter.Seq[Backend] { return slices.Values(backends) }

// ErrNoBackend says that no registered family can drive a device.
var ErrNoBackend = errors.New("no back end")

// Match returns the family of a device.
func Match(device uverbs.DeviceInfo) (Backend, error) {
	for _, backend := range backends {
		if backend.Driver != device.Driver {
			continue
		}
		if device.ABI < backend.MinABI || device.ABI > backend.MaxABI {
			return Backend{}, fmt.Errorf("%w for version %d of the %s driver's ABI", ErrNoBackend, device.ABI, backend.Name)
		}
		return backend, nil
	}
	return Backend{}, fmt.Errorf("%w for kernel driver %v", ErrNoBackend, device.Driver)
}
