//go:build linux && (amd64 || arm64)

package uverbs

import (
	"errors"
	"fmt"
	"os"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Devices asks netlink, because sysfs knows neither a device's driver nor the
// index by which rdma_cm names it.
func (system) Devices() ([]DeviceInfo, error) {
	// Without this look, opening the socket would make a host that has no RDMA
	// load kernel modules.
	if _, err := os.Stat("/sys/class/infiniband_verbs"); errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	devices, err := discover()
	if err != nil {
		return nil, fmt.Errorf("listing RDMA devices: %w", err)
	}
	return devices, nil
}

func discover() ([]DeviceInfo, error) {
	conn, err := netlink.Dial(unix.NETLINK_RDMA, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()

	replies, err := conn.Execute(netlink.Message{
		Header: netlink.Header{Type: netlinkGetDevices, Flags: netlink.Request | netlink.Dump},
	})
	if err != nil {
		return nil, err
	}
	var devices []DeviceInfo
	for _, reply := range replies {
		var device DeviceInfo
		if err := device.decode(reply.Data); err != nil {
			return nil, err
		}
		// A device that has just gone, or that only the kernel can use, has no node.
		if device.findNode(conn) == nil {
			devices = append(devices, device)
		}
	}
	return devices, nil
}

func (d *DeviceInfo) findNode(conn *netlink.Conn) error {
	attributes := netlink.NewAttributeEncoder()
	attributes.Uint32(netlinkDevIndex, d.Index)
	attributes.String(netlinkChardevType, "uverbs")
	request, err := attributes.Encode()
	if err != nil {
		return err
	}
	replies, err := conn.Execute(netlink.Message{
		Header: netlink.Header{Type: netlinkGetChardev, Flags: netlink.Request},
		Data:   request,
	})
	for _, reply := range replies {
		err = errors.Join(err, d.decode(reply.Data))
	}
	return err
}

// decode takes what a reply of either kind says about the device.
func (d *DeviceInfo) decode(reply []byte) error {
	attributes, err := netlink.NewAttributeDecoder(reply)
	if err != nil {
		return err
	}
	for attributes.Next() {
		switch attributes.Type() {
		case netlinkDevIndex:
			d.Index = attributes.Uint32()
		case netlinkDevName:
			d.Name = attributes.String()
		case netlinkNodeGUID:
			d.GUID = attributes.Uint64()
		case netlinkNodeType:
			d.IWARP = attributes.Uint8() == nodeTypeRNIC
		case netlinkChardevName:
			d.Node = attributes.String()
		case netlinkChardevABI:
			d.ABI = int(attributes.Uint64())
		case netlinkDriverID:
			d.Driver = DriverID(attributes.Uint32())
		}
	}
	return attributes.Err()
}
