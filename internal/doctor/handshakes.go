package doctor

import (
	"github.com/mdlayher/netlink"

	"github.com/rdmaconn/rdmaconn/internal/nldev"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

// checkHandshakes finds a Soft-RoCE device that passes its self-test, and yet can
// never connect again. The kernel does not repair its queue pair 1.
func (d Doctor) checkHandshakes(info uverbs.DeviceInfo) []Problem {
	netdev := d.read("sys/class/infiniband/" + info.Name + "/parent") // only software devices have one
	if netdev == "" || info.IWARP || !handshakesHaveFailed(info.Index) {
		return nil
	}
	return []Problem{{
		Cause: DeviceStuck,
		Text:  "the kernel's queue pair for handshakes on " + info.Name + " has failed, as it can when " + netdev + " goes down",
		Cure: asRoot("make the device anew, which ends its connections",
			"rdma link delete "+quote(info.Name), "rdma link add "+quote(info.Name)+" type rxe netdev "+quote(netdev)),
	}}
}

// handshakesHaveFailed is false where that cannot be seen, as in a PID namespace.
func handshakesHaveFailed(device uint32) (failed bool) {
	const generalServices, errorState = 1, 6
	_ = nldev.QueuePairs.Each(device, func(entry *netlink.AttributeDecoder) {
		var kind, state uint8
		for entry.Next() {
			switch entry.Type() {
			case nldev.Type:
				kind = entry.Uint8()
			case nldev.State:
				state = entry.Uint8()
			}
		}
		failed = failed || kind == generalServices && state == errorState
	})
	return failed
}
