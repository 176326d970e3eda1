package verbs

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// MTU is the largest payload of a packet.
type MTU uint8

// The sizes that packets can have.
const (
	MTU256 MTU = 1 + iota
	MTU512
	MTU1024
	MTU2048
	MTU4096
)

// PSN is a 24-bit packet sequence number.
type PSN uint32

// QPState is the state of a queue pair.
type QPState uint8

// The states of a queue pair.
const (
	StateReset          = QPState(uverbs.QPReset)
	StateInit           = QPState(uverbs.QPInit)
	StateReadyToReceive = QPState(uverbs.QPRTR)
	StateReadyToSend    = QPState(uverbs.QPRTS)
	// StateSendError follows a failed send on a queue pair that is not reliable.
	// Receives still work.
	StateSendError = QPState(uverbs.QPSendError)
	StateError     = QPState(uverbs.QPError)
)

// InitAttr places a queue pair on a port.
type InitAttr struct {
	Port Port
	// PKeyIndex picks the partition, from the port's PKeys.
	PKeyIndex uint16
	// Access is what the peer of a connected queue pair may do through it.
	Access Access
	// QKey is what datagrams for a UD queue pair must carry.
	QKey QKey
}

// RecvAttr tells a connected queue pair who its peer is. UD and RawPacket use
// none of it, and UC neither RNRTimer nor Reads.
type RecvAttr struct {
	Path   Path
	MTU    MTU
	PeerQP QPNumber
	// PeerPSN is the first sequence number that the peer sends.
	PeerPSN PSN
	// RNRTimer is InfiniBand's code for how long the peer waits when it finds no
	// receive posted: 1 is 10 µs, 12 is 0.64 ms, 31 is 491 ms, and 0 is 655 ms.
	RNRTimer uint8
	// Reads is how many of the peer's reads and atomics are served at a time.
	Reads uint8
}

// SendAttr tells a queue pair how hard to try. UC and UD use only PSN.
type SendAttr struct {
	PSN PSN
	// AckTimeout n waits 4.096 µs × 2ⁿ for an acknowledgement; 0 waits for ever.
	AckTimeout uint8
	// Retries is how often a lost packet is sent again, up to 7. Soft-RoCE takes
	// 7 to mean for ever.
	Retries uint8
	// RNRRetries is the same for a peer with no receive posted. 7 is for ever.
	RNRRetries uint8
	// Reads is how many reads and atomics are under way at a time, at most the
	// peer's RecvAttr.Reads. With 0, none can be posted.
	Reads uint8
}

// The widths of InfiniBand's fields.
const maxTimer, maxRetries = 31, 7

// Init moves the queue pair from the reset state to where receives can be posted.
func (qp *QP) Init(attr InitAttr) error {
	invalid := errors.Join(qp.device.checkRange("Port", int(attr.Port), 1, qp.device.limits.Ports), attr.Access.check())
	return qp.advance(invalid, uverbs.ModifyQPRequest{
		QPState:       uverbs.QPInit,
		AttrMask:      qpTypes[qp.kind].init,
		PortNum:       uint8(attr.Port),
		PkeyIndex:     attr.PKeyIndex,
		QPAccessFlags: uint32(attr.Access),
		Qkey:          uint32(attr.QKey),
	})
}

// ReadyToReceive follows Init. Messages can arrive from now on.
func (qp *QP) ReadyToReceive(attr RecvAttr) error {
	device, mask := qp.device, qpTypes[qp.kind].rtr
	var invalid error
	if mask&peerAttrs != 0 {
		_, badPath := device.checkPath(attr.Path)
		invalid = errors.Join(
			badPath,
			device.checkRange("MTU", int(attr.MTU), int(MTU256), int(MTU4096)),
			device.checkRange("RNRTimer", int(attr.RNRTimer), 0, maxTimer),
			device.checkRange("Reads", int(attr.Reads), 0, device.limits.ReadsServed),
		)
	}
	return qp.advance(invalid, uverbs.ModifyQPRequest{
		QPState:         uverbs.QPRTR,
		AttrMask:        mask,
		Dest:            attr.Path.attr().Dest(),
		PathMTU:         uint8(attr.MTU),
		DestQPNum:       uint32(attr.PeerQP),
		RQPSN:           uint32(attr.PeerPSN),
		MinRNRTimer:     attr.RNRTimer,
		MaxDestRdAtomic: attr.Reads,
	})
}

// ReadyToSend follows ReadyToReceive.
func (qp *QP) ReadyToSend(attr SendAttr) error {
	device := qp.device
	invalid := errors.Join(
		device.checkRange("AckTimeout", int(attr.AckTimeout), 0, maxTimer),
		device.checkRange("Retries", int(attr.Retries), 0, maxRetries),
		device.checkRange("RNRRetries", int(attr.RNRRetries), 0, maxRetries),
		device.checkRange("Reads", int(attr.Reads), 0, device.limits.ReadsIssued),
	)
	return qp.advance(invalid, uverbs.ModifyQPRequest{
		QPState:     uverbs.QPRTS,
		AttrMask:    qpTypes[qp.kind].rts,
		SQPSN:       uint32(attr.PSN),
		Timeout:     attr.AckTimeout,
		RetryCnt:    attr.Retries,
		RNRRetry:    attr.RNRRetries,
		MaxRdAtomic: attr.Reads,
	})
}

// Fail moves the queue pair to the error state, which flushes its requests and
// those that are posted later.
func (qp *QP) Fail() error {
	return qp.advance(nil, uverbs.ModifyQPRequest{QPState: uverbs.QPError})
}

// Reset takes the queue pair back to where it was made. It forgets its requests,
// and its completions that have not been polled may be lost.
func (qp *QP) Reset() error {
	return qp.advance(nil, uverbs.ModifyQPRequest{QPState: uverbs.QPReset})
}

// advance changes the state, unless the caller has found the attributes invalid.
func (qp *QP) advance(invalid error, request uverbs.ModifyQPRequest) error {
	defer qp.lockCommands()()
	next := QPState(request.QPState)
	switch {
	case qp.backend == nil:
		return ErrClosed
	case next == StateError && qp.state == StateReset:
		return fmt.Errorf("%w: Fail needs Init", ErrState)
	case qp.device.info.IWARP && (next == StateReadyToReceive || next == StateReadyToSend):
		return errConnectsItself
	case next != qp.state+1 && next != StateError && next != StateReset:
		return fmt.Errorf("%w: the order is Init, ReadyToReceive, ReadyToSend, once each", ErrState)
	case invalid != nil:
		return invalid
	}
	request.AttrMask |= uverbs.QPAttrState
	if err := qp.move(request); err != nil {
		return err
	}
	if qp.given |= request.AttrMask; next == StateReset {
		qp.given = 0
	}
	var ops opSet
	if next >= StateReadyToSend {
		ops = qpTypes[qp.kind].ops
	}
	if next == StateReadyToSend && request.MaxRdAtomic == 0 {
		ops &^= fetchOps // the device would hold them for ever
	}
	qp.setState(next, ops)
	return nil
}

// move runs the command. A queue pair that carries traffic goes on taking posts
// meanwhile, or refuses them at once.
func (qp *QP) move(request uverbs.ModifyQPRequest) error {
	switch QPState(request.QPState) {
	case StateReadyToReceive: // a back end may ring for the receives that are posted
		qp.recvMu.Lock()
		defer qp.recvMu.Unlock()
	case StateReset: // it rewinds the rings
		state, ops := qp.state, qp.ops
		qp.setState(StateReset, 0)
		err := qp.backend.Modify(request)
		if err != nil {
			qp.setState(state, ops)
		}
		return err
	}
	return qp.backend.Modify(request)
}

// setState needs commandMu.
func (qp *QP) setState(state QPState, ops opSet) {
	defer qp.lockPosts()()
	qp.state, qp.ops = state, ops
}
