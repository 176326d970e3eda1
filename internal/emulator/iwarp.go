package emulator

import (
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// iWARP differs in its handshake: the reply is the last message, and the kernel
// itself connects the queue pairs. A message that finds no receive is fatal. It
// has no TCP beneath it, so packets fare as they do on RoCE.

// acceptIWARP answers a request.
func (id *cmID) acceptIWARP(uid uint64, param uverbs.CMConnParam) error {
	if param.Valid == 0 || id.state != cmRequestReceived {
		return syscall.EINVAL
	}
	if !id.joinQP(param, id.peerParam) {
		return syscall.EINVAL
	}
	id.uid, id.state = uid, cmEstablished
	id.report(uverbs.CMEstablished, 0, nil)

	peer := id.peer
	id.link.post(id.device, func() {
		switch {
		case peer.state != cmRequestSent:
		case peer.joinQP(peer.ownParam, param):
			peer.state = cmEstablished
			peer.report(uverbs.CMEstablished, 0, &param)
		default:
			peer.end(uverbs.CMConnectError, -int32(syscall.EINVAL), nil)
		}
	}, nil)
	return nil
}

// joinQP reports whether the id's queue pair was fit to be connected.
func (id *cmID) joinQP(own, peer uverbs.CMConnParam) bool {
	const retries = 6
	q := id.device.qps.entries[own.QPNum]
	if q == nil || q.state != uverbs.QPInit {
		return false
	}
	q.link, q.peerNumber, q.state = id.link, peer.QPNum, uverbs.QPRTS
	q.mtu, q.ackTimeout, q.retries = id.device.port.mtu, cmAckTimeout, retries
	q.requesterDepth, q.responderDepth = own.InitiatorDepth, own.ResponderResources
	q.rings.Modify(uverbs.ModifyQPRequest{AttrMask: uverbs.QPAttrState, QPState: uverbs.QPRTS})
	return true
}
