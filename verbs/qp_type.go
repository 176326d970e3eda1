package verbs

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// QPType is the transport of a queue pair.
type QPType uint8

// The types of queue pair. A device that lacks one gives ErrNotOffered.
const (
	// RC is reliable and connected. It has every operation.
	RC QPType = iota
	// UC is unreliable and connected. It sends and writes.
	UC
	// UD sends unreliable datagrams of up to one MTU, each to its own
	// Destination. A receive needs GRHSize bytes of room before the payload.
	UD
	// RawPacket sends whole Ethernet frames. It needs CAP_NET_RAW.
	RawPacket
	// XRCSend is like RC, but only sends, and each request names the RemoteSRQ
	// that takes it. Its peer comes from XRCDomain.CreateQP.
	XRCSend
	xrcRecv
)

// GRHSize is the size of the routing header that comes before a datagram.
const GRHSize = 40

func (t QPType) String() string {
	if int(t) < len(qpTypes) {
		return qpTypes[t].name
	}
	return fmt.Sprintf("QPType(%d)", uint8(t))
}

// An opSet has a bit for each SendOp.
type opSet uint32

func (s opSet) has(op SendOp) bool { return s>>op&1 != 0 }

const (
	sendOps   opSet = 1<<OpSend | 1<<OpSendImmediate
	writeOps  opSet = 1<<OpWrite | 1<<OpWriteImmediate
	atomicOps opSet = 1<<OpCompareSwap | 1<<OpFetchAdd
	// fetchOps bring bytes back into their segments.
	fetchOps = 1<<OpRead | atomicOps
	allOps   = sendOps | writeOps | fetchOps | 1<<OpSendInvalidate
)

// The groups of attributes that the kernel requires of a change of state.
const (
	placeAttrs = uverbs.QPAttrPort | uverbs.QPAttrPkeyIndex
	openAttrs  = placeAttrs | uverbs.QPAttrAccessFlags
	peerAttrs  = uverbs.QPAttrDest | uverbs.QPAttrPathMTU | uverbs.QPAttrDestQPNum | uverbs.QPAttrRQPSN
	replyAttrs = peerAttrs | uverbs.QPAttrMaxDestRdAtomic | uverbs.QPAttrMinRNRTimer
	retryAttrs = uverbs.QPAttrSQPSN | uverbs.QPAttrTimeout | uverbs.QPAttrRetryCnt | uverbs.QPAttrRNRRetry |
		uverbs.QPAttrMaxRdAtomic
)

// qpTypes is all that differs between the types. The kernel refuses a change of
// state that has an attribute too many, as it does one too few.
var qpTypes = [...]struct {
	name           string
	kernel         uverbs.QPType
	ops            opSet
	init, rtr, rts uint32
}{
	RC:        {"RC", uverbs.QPTypeRC, allOps, openAttrs, replyAttrs, retryAttrs},
	UC:        {"UC", uverbs.QPTypeUC, sendOps | writeOps, openAttrs, peerAttrs, uverbs.QPAttrSQPSN},
	UD:        {"UD", uverbs.QPTypeUD, sendOps, placeAttrs | uverbs.QPAttrQKey, 0, uverbs.QPAttrSQPSN},
	RawPacket: {"RawPacket", uverbs.QPTypeRawPacket, 1 << OpSend, uverbs.QPAttrPort, 0, 0},
	XRCSend:   {"XRCSend", uverbs.QPTypeXRCSend, allOps, openAttrs, peerAttrs, retryAttrs},
	xrcRecv:   {"XRC receiving", uverbs.QPTypeXRCRecv, 0, openAttrs, replyAttrs, uverbs.QPAttrSQPSN | uverbs.QPAttrTimeout},
}
