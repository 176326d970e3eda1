//go:build linux && (amd64 || arm64)

package uverbs

import (
	"errors"
	"fmt"
	"os"

	"github.com/rdmaconn/rdmaconn/internal/kernel/nldev"
)

// Devices asks netlink, because sysfs knows neither a device's driver nor the
// index by which rdma_cm names it.
func (system) Devices() ([]DeviceInfo, error) {
	// Without this look, opening the socket would make a host that has no RDMA
	// load kernel modules.
	if _, err := os.Stat("/sys/class/infiniband_verbs"); errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	found, err := nldev.Devices()
	if err != nil {
		return nil, fmt.Errorf("listing RDMA devices: %w", err)
	}
	var devices []DeviceInfo
	for _, d := range found {
		devices = append(devices, DeviceInfo{
			Name: d.Name, Index: d.Index, GUID: d.GUID, Node: d.Node, Driver: DriverID(d.Driver), ABI: int(d.ABI), IWARP: d.IWARP,
			Real: true,
		})
	}
	return devices, nil
}
