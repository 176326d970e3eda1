package trace

import (
	"github.com/mdlayher/netlink"
	"github.com/mdlayher/netlink/nlenc"
	"golang.org/x/sys/unix"
)

// From the kernel's rdma/rdma_netlink.h.
const (
	nldevCommands netlink.HeaderType = 5 << 10
	listDevices                      = nldevCommands | 1
	listIDs                          = nldevCommands | 11

	attrDeviceIndex = 1
	attrDeviceName  = 2
	attrLocalQP     = 21
	attrIDTable     = 30
	attrSource      = 33
	attrDestination = 34
)

// existingEnds lists the connected ids, as `rdma resource show cm_id` does.
func existingEnds() (ends []*end, err error) {
	conn, err := netlink.Dial(unix.NETLINK_RDMA, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()

	devices := map[uint32]string{}
	err = dump(conn, listDevices, nil, func(attributes *netlink.AttributeDecoder) {
		var index uint32
		for attributes.Next() {
			switch attributes.Type() {
			case attrDeviceIndex:
				index = attributes.Uint32()
			case attrDeviceName:
				devices[index] = attributes.String()
			}
		}
	})
	if err != nil {
		return nil, err
	}
	for index, name := range devices {
		query := []netlink.Attribute{{Type: attrDeviceIndex, Data: nlenc.Uint32Bytes(index)}}
		err = dump(conn, listIDs, query, func(attributes *netlink.AttributeDecoder) {
			for attributes.Next() {
				if attributes.Type() == attrIDTable {
					ends = append(ends, decodeEnds(name, attributes)...)
				}
			}
		})
		if err != nil {
			return ends, err
		}
	}
	return ends, nil
}

func dump(conn *netlink.Conn, command netlink.HeaderType, query []netlink.Attribute, decode func(*netlink.AttributeDecoder)) error {
	data, err := netlink.MarshalAttributes(query)
	if err != nil {
		return err
	}
	replies, err := conn.Execute(netlink.Message{Header: netlink.Header{Type: command, Flags: netlink.Request | netlink.Dump}, Data: data})
	if err != nil {
		return err
	}
	for _, reply := range replies {
		attributes, err := netlink.NewAttributeDecoder(reply.Data)
		if err != nil {
			return err
		}
		if decode(attributes); attributes.Err() != nil {
			return attributes.Err()
		}
	}
	return nil
}

func decodeEnds(device string, table *netlink.AttributeDecoder) (ends []*end) {
	decodeEntry := func(entry *netlink.AttributeDecoder) error {
		c := &end{qp: qpName{device: device}}
		for entry.Next() {
			var address sockaddr
			copy(address[:], entry.Bytes())
			switch entry.Type() {
			case attrLocalQP:
				c.qp.number = entry.Uint32()
			case attrSource:
				c.local = address.addrPort()
			case attrDestination:
				c.remote = address.addrPort()
			}
		}
		if c.qp.number != 0 {
			ends = append(ends, c)
		}
		return nil
	}
	table.Nested(func(entries *netlink.AttributeDecoder) error {
		for entries.Next() {
			entries.Nested(decodeEntry)
		}
		return nil
	})
	return ends
}
