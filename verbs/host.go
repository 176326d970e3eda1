package verbs

import (
	"fmt"
	"strings"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A Host is a machine with RDMA devices. The zero value is this machine.
type Host uverbs.Host

// DeviceInfo identifies a device.
type DeviceInfo struct {
	Name string
	// Index is the kernel's number for the device, as `rdma dev` shows it.
	Index uint32
	GUID  uint64
	// Driver is the kernel's name for its driver, such as "mlx4".
	Driver string
	// IWARP says that it speaks iWARP, rather than InfiniBand or RoCE.
	IWARP bool
}

func describe(device uverbs.DeviceInfo) DeviceInfo {
	return DeviceInfo{Name: device.Name, Index: device.Index, GUID: device.GUID, Driver: device.Driver.String(), IWARP: device.IWARP}
}

// Devices lists the host's devices, whether or not this package can drive them.
func (h Host) Devices() ([]DeviceInfo, error) {
	found, err := uverbs.Host(h).Kernel().Devices()
	var devices []DeviceInfo
	for _, device := range found {
		devices = append(devices, describe(device))
	}
	return devices, err
}

// MemlockLimit returns RLIMIT_MEMLOCK: how many bytes the process may pin,
// unless it has CAP_IPC_LOCK.
func (h Host) MemlockLimit() uint64 { return uverbs.Host(h).Kernel().MemlockLimit() }

// An Option tunes one back end, whose package defines it: see qlnxr.Options.
// Devices of other families ignore it.
type Option = driver.Option

// Open opens the device with the given name, such as "rxe0".
func (h Host) Open(name string, options ...Option) (*Device, error) {
	kernel := uverbs.Host(h).Kernel()
	found, err := kernel.Devices()
	if err != nil {
		return nil, err
	}
	var others []string
	for _, info := range found {
		if info.Name != name {
			others = append(others, info.Name)
			continue
		}
		device, err := openDevice(kernel, info, options)
		if err != nil {
			return nil, fmt.Errorf("device %s: %w", name, err)
		}
		return device, nil
	}
	return nil, fmt.Errorf("%w is named %q; there are [%s]", ErrNoDevice, name, strings.Join(others, " "))
}
