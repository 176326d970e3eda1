package nldev

import (
	"github.com/mdlayher/netlink"
	"github.com/mdlayher/netlink/nlenc"
)

// HandshakesHaveFailed reports whether the first port's queue pair 1, which carries
// every handshake, is in the error state. Soft-RoCE's fails when it sends with no
// route, and the kernel never repairs it. The answer is false if it cannot be had.
func HandshakesHaveFailed(device uint32) bool {
	const (
		family, client         = 20, 5 << 10
		deviceIndex, portIndex = 1, 3
		port, errorState       = 1, 6
		number                 = port<<24 | 1 // each port has a queue pair 1
	)
	conn, err := netlink.Dial(family, nil)
	if err != nil {
		return false
	}
	defer conn.Close()
	query, _ := netlink.MarshalAttributes([]netlink.Attribute{ // fails only on one that is too long
		{Type: deviceIndex, Data: nlenc.Uint32Bytes(device)},
		{Type: portIndex, Data: nlenc.Uint32Bytes(port)},
		{Type: LocalQP, Data: nlenc.Uint32Bytes(number)},
	})
	replies, err := conn.Execute(netlink.Message{
		Header: netlink.Header{Type: client | QueuePairs.command, Flags: netlink.Request}, Data: query,
	})
	if err != nil || len(replies) == 0 {
		return false
	}
	attributes, err := netlink.NewAttributeDecoder(replies[0].Data)
	for err == nil && attributes.Next() {
		if attributes.Type() == State {
			return attributes.Uint8() == errorState
		}
	}
	return false
}
