package nldev

import (
	"github.com/mdlayher/netlink"
	"github.com/mdlayher/netlink/nlenc"
)

// A Device is an RDMA device, with its uverbs character device.
type Device struct {
	Name  string
	Index uint32
	GUID  uint64
	IWARP bool

	Node   string // its file in /dev/infiniband
	Driver uint32 // an rdma_driver_id
	ABI    uint64
}

// Devices lists the devices that user space can open.
func Devices() ([]Device, error) {
	c, err := dial()
	if err != nil {
		return nil, err
	}
	defer c.Close()

	replies, err := c.dump(cmdGetDevices)
	if err != nil {
		return nil, err
	}
	uverbs := netlink.Attribute{Type: attrChardevType, Data: nlenc.Bytes("uverbs")}
	var devices []Device
	for _, reply := range replies {
		var device Device
		if err := decode(reply, device.take); err != nil {
			return nil, err
		}
		// A device that has just gone, or that only the kernel can use, has no node.
		if c.get(cmdGetChardev, device.take, uint32Attribute(attrDevIndex, device.Index), uverbs) == nil {
			devices = append(devices, device)
		}
	}
	return devices, nil
}

// take serves the replies of both commands.
func (d *Device) take(attribute *netlink.AttributeDecoder) {
	switch attribute.Type() {
	case attrDevIndex:
		d.Index = attribute.Uint32()
	case attrDevName:
		d.Name = attribute.String()
	case attrNodeGUID:
		d.GUID = attribute.Uint64()
	case attrNodeType:
		d.IWARP = attribute.Uint8() == nodeTypeRNIC
	case attrChardevName:
		d.Node = attribute.String()
	case attrChardevABI:
		d.ABI = attribute.Uint64()
	case attrDriverID:
		d.Driver = attribute.Uint32()
	}
}
