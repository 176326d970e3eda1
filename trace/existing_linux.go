package trace

import (
	"errors"

	"github.com/mdlayher/netlink"

	"github.com/rdmaconn/rdmaconn/internal/kernel/nldev"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// existingEnds lists the connected ids, as `rdma resource show cm_id` does.
func existingEnds() (ends []*end, err error) {
	devices, err := uverbs.Host{}.Kernel().Devices()
	for _, device := range devices {
		err = errors.Join(err, nldev.IDs.Each(device.Index, func(entry *netlink.AttributeDecoder) {
			if c := decodeEnd(device.Name, entry); c.qp.number != 0 {
				ends = append(ends, c)
			}
		}))
	}
	return ends, err
}

func decodeEnd(device string, entry *netlink.AttributeDecoder) *end {
	c := &end{qp: qpName{device: device}}
	for entry.Next() {
		var address sockaddr
		copy(address[:], entry.Bytes())
		switch entry.Type() {
		case nldev.LocalQP:
			c.qp.number = entry.Uint32()
		case nldev.Source:
			c.local = address.addrPort()
		case nldev.Destination:
			c.remote = address.addrPort()
		}
	}
	return c
}
