// Package nldev lists what the kernel keeps on an RDMA device, as `rdma resource` does.
package nldev

import (
	"github.com/mdlayher/netlink"
	"github.com/mdlayher/netlink/nlenc"
)

// A Table is a kind of resource. The numbers are from the kernel's rdma/rdma_netlink.h.
type Table struct {
	command   netlink.HeaderType
	attribute uint16
}

// The tables.
var (
	QueuePairs = Table{10, 19}
	IDs        = Table{11, 30} // of the connection manager
)

// The attributes of their entries.
const (
	LocalQP     = 21
	Type        = 26
	State       = 27
	Source      = 33
	Destination = 34
)

// Each calls visit for every entry that the process may see on the device.
func (t Table) Each(device uint32, visit func(entry *netlink.AttributeDecoder)) error {
	const family, client, deviceIndex = 20, 5 << 10, 1
	conn, err := netlink.Dial(family, nil)
	if err != nil {
		return err
	}
	defer conn.Close()

	query, err := netlink.MarshalAttributes([]netlink.Attribute{{Type: deviceIndex, Data: nlenc.Uint32Bytes(device)}})
	if err != nil {
		return err
	}
	replies, err := conn.Execute(netlink.Message{
		Header: netlink.Header{Type: client | t.command, Flags: netlink.Request | netlink.Dump}, Data: query,
	})
	for i := 0; i < len(replies) && err == nil; i++ {
		err = t.decode(replies[i].Data, visit)
	}
	return err
}

func (t Table) decode(reply []byte, visit func(*netlink.AttributeDecoder)) error {
	attributes, err := netlink.NewAttributeDecoder(reply)
	if err != nil {
		return err
	}
	for attributes.Next() {
		if attributes.Type() != t.attribute {
			continue
		}
		attributes.Nested(func(entries *netlink.AttributeDecoder) error {
			for entries.Next() {
				entries.Nested(func(entry *netlink.AttributeDecoder) error {
					visit(entry)
					return nil
				})
			}
			return nil
		})
	}
	return attributes.Err()
}
