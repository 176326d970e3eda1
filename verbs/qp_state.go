package verbs

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/uverbs"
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

// GID is a port's global address. On RoCE v2 it is an IPv6 or IPv4-mapped address.
type GID [16]byte

// PSN is a 24-bit packet sequence number.
type PSN uint32

// A Path leads from a local port to a peer's.
type Path struct {
	Port Port

	// Global says that packets carry the next five fields, as on RoCE they must.
	Global         bool
	DestGID        GID
	SourceGIDIndex uint8
	FlowLabel      uint32
	HopLimit       uint8
	TrafficClass   uint8

	DestLID        uint16
	ServiceLevel   uint8
	SourcePathBits uint8
	StaticRate     uint8
}

// InitAttr places a queue pair on a port.
type InitAttr struct {
	Port      Port
	PKeyIndex uint16
	// Access is what the peer may do through this queue pair.
	Access Access
}

// RecvAttr tells a queue pair who its peer is.
type RecvAttr struct {
	Path   Path
	MTU    MTU
	PeerQP QPNumber
	// PeerPSN is the first sequence number that the peer sends.
	PeerPSN PSN
	// RNRTimer is InfiniBand's code for how long the peer waits when it finds no
	// receive posted: 1 is 10 µs, 12 is 0.64 ms, 31 is 491 ms, and 0 is 655 ms.
	RNRTimer uint8
}

// SendAttr tells a queue pair how hard to try.
type SendAttr struct {
	PSN PSN
	// AckTimeout n waits 4.096 µs × 2ⁿ for an acknowledgement; 0 waits for ever.
	AckTimeout uint8
	// Retries is how often a lost packet is sent again, up to 7. Soft-RoCE takes
	// 7 to mean for ever.
	Retries uint8
	// RNRRetries is the same for a peer with no receive posted. 7 is for ever.
	RNRRetries uint8
}

// Init moves the queue pair from the reset state to where receives can be posted.
func (qp *QP) Init(attr InitAttr) error {
	return qp.advance(uverbs.ModifyQPRequest{
		QPState:       uverbs.QPInit,
		AttrMask:      uverbs.QPAttrPort | uverbs.QPAttrPkeyIndex | uverbs.QPAttrAccessFlags,
		PortNum:       uint8(attr.Port),
		PkeyIndex:     attr.PKeyIndex,
		QPAccessFlags: uint32(attr.Access),
	})
}

// ReadyToReceive follows Init. Messages can arrive from now on.
func (qp *QP) ReadyToReceive(attr RecvAttr) error {
	return qp.advance(uverbs.ModifyQPRequest{
		QPState: uverbs.QPRTR,
		AttrMask: uverbs.QPAttrDest | uverbs.QPAttrPathMTU | uverbs.QPAttrDestQPNum | uverbs.QPAttrRQPSN |
			uverbs.QPAttrMaxDestRdAtomic | uverbs.QPAttrMinRNRTimer,
		Dest:        attr.Path.dest(),
		PathMTU:     uint8(attr.MTU),
		DestQPNum:   uint32(attr.PeerQP),
		RQPSN:       uint32(attr.PeerPSN),
		MinRNRTimer: attr.RNRTimer,
	})
}

// ReadyToSend follows ReadyToReceive.
func (qp *QP) ReadyToSend(attr SendAttr) error {
	return qp.advance(uverbs.ModifyQPRequest{
		QPState: uverbs.QPRTS,
		AttrMask: uverbs.QPAttrSQPSN | uverbs.QPAttrTimeout | uverbs.QPAttrRetryCnt | uverbs.QPAttrRNRRetry |
			uverbs.QPAttrMaxRdAtomic,
		SQPSN:    uint32(attr.PSN),
		Timeout:  attr.AckTimeout,
		RetryCnt: attr.Retries,
		RNRRetry: attr.RNRRetries,
	})
}

// Fail moves the queue pair to the error state, which flushes its requests.
func (qp *QP) Fail() error {
	return qp.advance(uverbs.ModifyQPRequest{QPState: uverbs.QPError})
}

func (qp *QP) advance(request uverbs.ModifyQPRequest) error {
	defer qp.lockBoth()()
	if qp.backend == nil {
		return ErrClosed
	}
	if request.QPState != qp.state+1 && request.QPState != uverbs.QPError {
		return fmt.Errorf("%w: the order is Init, ReadyToReceive, ReadyToSend, once each", ErrState)
	}
	request.AttrMask |= uverbs.QPAttrState
	if err := qp.backend.Modify(request); err != nil {
		return err
	}
	qp.state = request.QPState
	return nil
}

func (p Path) dest() uverbs.QPDest {
	dest := uverbs.QPDest{
		PortNum:      uint8(p.Port),
		DGID:         p.DestGID,
		SGIDIndex:    p.SourceGIDIndex,
		FlowLabel:    p.FlowLabel,
		HopLimit:     p.HopLimit,
		TrafficClass: p.TrafficClass,
		DLID:         p.DestLID,
		SL:           p.ServiceLevel,
		SrcPathBits:  p.SourcePathBits,
		StaticRate:   p.StaticRate,
	}
	if p.Global {
		dest.IsGlobal = 1
	}
	return dest
}
