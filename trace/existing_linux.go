package trace

import (
	"errors"
	"net/netip"

	"github.com/rdmaconn/rdmaconn/internal/kernel/nldev"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// existingEnds lists the connected ids, as `rdma resource show cm_id` does.
func existingEnds() (ends []*end, err error) {
	devices, err := uverbs.Host{}.Kernel().Devices()
	for _, device := range devices {
		ids, listErr := nldev.CMIDs(device.Index)
		err = errors.Join(err, listErr)
		for _, id := range ids {
			if id.QP != 0 {
				ends = append(ends, &end{qp: qpName{device.Name, id.QP}, local: addrPortOf(id.Source), remote: addrPortOf(id.Destination)})
			}
		}
	}
	return ends, err
}

func addrPortOf(storage []byte) netip.AddrPort {
	var address sockaddr
	copy(address[:], storage)
	return address.addrPort()
}
