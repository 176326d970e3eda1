package doctor

import (
	"github.com/rdmaconn/rdmaconn/internal/kernel/nldev"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// checkHandshakes finds a Soft-RoCE device that passes its self-test, and yet can
// never connect again. The kernel does not repair its queue pair 1.
func (d Doctor) checkHandshakes(info uverbs.DeviceInfo) []Problem {
	netdev := d.read("sys/class/infiniband/" + info.Name + "/parent") // only software devices have one
	if netdev == "" || info.IWARP || !nldev.HandshakesHaveFailed(info.Index) {
		return nil
	}
	return []Problem{{
		Cause: DeviceStuck,
		Text:  "the kernel's queue pair for handshakes on " + info.Name + " has failed, as it can when " + netdev + " goes down",
		Cure: asRoot("make the device anew, which ends its connections",
			"rdma link delete "+quote(info.Name), "rdma link add "+quote(info.Name)+" type rxe netdev "+quote(netdev)),
	}}
}
