package nldev

import "github.com/mdlayher/netlink"

// A CMID is an id of the connection manager.
type CMID struct {
	// QP is the number of its queue pair, or 0 if it has none.
	QP uint32
	// Source and Destination each hold a struct sockaddr_storage, or nothing.
	Source, Destination []byte
}

// CMIDs lists those that the process may see on a device, as `rdma resource show
// cm_id` does. With an error, it returns those that came before.
func CMIDs(device uint32) (ids []CMID, err error) {
	c, err := dial()
	if err != nil {
		return nil, err
	}
	defer c.Close()

	takeEntry := func(entry *netlink.AttributeDecoder) {
		var id CMID
		decodeNested(entry, id.take)
		ids = append(ids, id)
	}
	replies, err := c.dump(cmdGetCMIDs, uint32Attribute(attrDevIndex, device))
	for i := 0; i < len(replies) && err == nil; i++ {
		err = decode(replies[i], func(attribute *netlink.AttributeDecoder) {
			if attribute.Type() == attrCMIDs {
				decodeNested(attribute, takeEntry)
			}
		})
	}
	return ids, err
}

func (id *CMID) take(attribute *netlink.AttributeDecoder) {
	switch attribute.Type() {
	case attrLocalQP:
		id.QP = attribute.Uint32()
	case attrSource:
		id.Source = attribute.Bytes()
	case attrDestination:
		id.Destination = attribute.Bytes()
	}
}

// HandshakesHaveFailed reports whether the first port's queue pair 1, which carries
// every handshake, is in the error state. Soft-RoCE's fails when it sends with no
// route, and the kernel never repairs it. The answer is false if it cannot be had.
func HandshakesHaveFailed(device uint32) (failed bool) {
	const (
		port   = 1
		number = port<<24 | 1 // each port has a queue pair 1
	)
	c, err := dial()
	if err != nil {
		return false
	}
	defer c.Close()

	takeState := func(attribute *netlink.AttributeDecoder) {
		if attribute.Type() == attrState {
			failed = attribute.Uint8() == qpStateError
		}
	}
	err = c.get(cmdGetQP, takeState,
		uint32Attribute(attrDevIndex, device), uint32Attribute(attrPortIndex, port), uint32Attribute(attrLocalQP, number))
	return err == nil && failed
}
