// Package nldev asks the kernel about its RDMA devices over netlink, as the rdma
// command does: which there are, and what resources each holds.
package nldev

import (
	"github.com/mdlayher/netlink"
	"github.com/mdlayher/netlink/nlenc"
)

// A client is one netlink socket. It sees the devices of the network namespace
// in which it was opened.
type client struct{ *netlink.Conn }

func dial() (client, error) {
	conn, err := netlink.Dial(familyRDMA, nil)
	return client{conn}, err
}

// An attributeFunc takes one attribute of a reply, at which the decoder stands.
type attributeFunc func(*netlink.AttributeDecoder)

// get asks about one object, and passes each attribute of the reply to take.
func (c client) get(command netlink.HeaderType, take attributeFunc, query ...netlink.Attribute) error {
	replies, err := c.execute(command, netlink.Request, query)
	if err != nil || len(replies) == 0 {
		return err
	}
	return decode(replies[0], take)
}

// dump asks about all objects of a kind.
func (c client) dump(command netlink.HeaderType, query ...netlink.Attribute) ([]netlink.Message, error) {
	return c.execute(command, netlink.Request|netlink.Dump, query)
}

func (c client) execute(command netlink.HeaderType, flags netlink.HeaderFlags, query []netlink.Attribute) ([]netlink.Message, error) {
	data, err := netlink.MarshalAttributes(query)
	if err != nil {
		return nil, err
	}
	return c.Execute(netlink.Message{Header: netlink.Header{Type: command, Flags: flags}, Data: data})
}

func uint32Attribute(kind uint16, value uint32) netlink.Attribute {
	return netlink.Attribute{Type: kind, Data: nlenc.Uint32Bytes(value)}
}

func decode(reply netlink.Message, take attributeFunc) error {
	attributes, err := netlink.NewAttributeDecoder(reply.Data)
	if err != nil {
		return err
	}
	for attributes.Next() {
		take(attributes)
	}
	return attributes.Err()
}

// decodeNested is decode for an attribute that holds others. An error stays in outer.
func decodeNested(outer *netlink.AttributeDecoder, take attributeFunc) {
	outer.Nested(func(attributes *netlink.AttributeDecoder) error {
		for attributes.Next() {
			take(attributes)
		}
		return nil
	})
}
