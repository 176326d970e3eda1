package emulator

import (
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// attributes are what MODIFY_QP sets.
type attributes struct {
	state  uverbs.QPState
	access access
	qkey   uint32

	route
	alternate route
	migration uverbs.MigState
	mtu       uint8

	link       *link // nil unless the route leads to a host
	peerNumber uint32
	// Only the first sequence numbers are compared: no packet is lost alone.
	sendPSN, receivePSN uint32

	requesterDepth, responderDepth uint8
	rnrTimer, retries, rnrRetries  uint8
}

const (
	onPort   = uverbs.QPAttrPkeyIndex | uverbs.QPAttrPort
	withPeer = uverbs.QPAttrDest | uverbs.QPAttrPathMTU | uverbs.QPAttrDestQPNum | uverbs.QPAttrRQPSN
	migrates = uverbs.QPAttrAltPath | uverbs.QPAttrPathMigState
)

// required and optional are the attributes of each step from the reset state to
// sending. Linux refuses a step that lacks one of the first, or has any other.
var required, optional = map[Service]map[uverbs.QPState]uint32{
	RC: {
		uverbs.QPInit: onPort | uverbs.QPAttrAccessFlags,
		uverbs.QPRTR:  withPeer | uverbs.QPAttrMaxDestRdAtomic | uverbs.QPAttrMinRNRTimer,
		uverbs.QPRTS:  uverbs.QPAttrSQPSN | uverbs.QPAttrTimeout | uverbs.QPAttrRetryCnt | uverbs.QPAttrRNRRetry | uverbs.QPAttrMaxRdAtomic,
	},
	UC: {uverbs.QPInit: onPort | uverbs.QPAttrAccessFlags, uverbs.QPRTR: withPeer, uverbs.QPRTS: uverbs.QPAttrSQPSN},
	UD: {uverbs.QPInit: onPort | uverbs.QPAttrQKey, uverbs.QPRTS: uverbs.QPAttrSQPSN},
}, map[Service]map[uverbs.QPState]uint32{
	RC: {
		uverbs.QPRTR: uverbs.QPAttrAccessFlags | uverbs.QPAttrPkeyIndex | uverbs.QPAttrAltPath,
		uverbs.QPRTS: uverbs.QPAttrAccessFlags | uverbs.QPAttrMinRNRTimer | migrates,
	},
	UC: {
		uverbs.QPRTR: uverbs.QPAttrAccessFlags | uverbs.QPAttrPkeyIndex | uverbs.QPAttrAltPath,
		uverbs.QPRTS: uverbs.QPAttrAccessFlags | migrates,
	},
	UD: {uverbs.QPRTR: uverbs.QPAttrQKey | uverbs.QPAttrPkeyIndex, uverbs.QPRTS: uverbs.QPAttrQKey},
}

func (c *command) modifyQP(r *uverbs.ModifyQPRequest) (none struct{}, _ error) {
	q, err := find[*qp](c.deviceFile, r.QPHandle)
	if err != nil {
		return none, err
	}
	if r.AttrMask&uverbs.QPAttrState == 0 {
		r.QPState = q.state
	}
	if !q.mayMove(r.QPState, r.AttrMask&^uverbs.QPAttrState) || !q.validAttributes(r) {
		return none, syscall.EINVAL
	}
	if r.AttrMask&uverbs.QPAttrDest != 0 {
		// On InfiniBand the kernel asks nobody, so a wrong LID shows only in lost packets.
		to := c.device.linkAlong(r.Dest)
		if to == nil && !c.device.port.infiniBand() {
			return none, syscall.ETIMEDOUT // nobody answers for the address
		}
		q.link = to
	}
	q.take(r)
	if r.AttrMask&uverbs.QPAttrPathMigState != 0 {
		q.setMigration(r.PathMigState)
	}
	q.rings.Modify(*r)

	switch r.QPState {
	case uverbs.QPReset:
		q.reset()
	case uverbs.QPError:
		q.fail()
	default:
		q.state = r.QPState
		if peer := q.peer(); peer != nil {
			peer.progress() // it may have been sending to nobody
		}
	}
	return none, nil
}

func (q *qp) mayMove(to uverbs.QPState, given uint32) bool {
	needed, allowed := required[q.service][to], optional[q.service][to]
	switch {
	case to == uverbs.QPReset:
		return given == 0
	case to == uverbs.QPError:
		return given == 0 && q.state != uverbs.QPReset
	case to == q.state+1 && to <= uverbs.QPRTS:
		return given&needed == needed && given&^(needed|allowed) == 0
	case to == q.state && to == uverbs.QPInit:
		return given&^needed == 0
	case to == q.state && to == uverbs.QPRTS:
		return given&^allowed == 0
	}
	return false
}

func (q *qp) validAttributes(r *uverbs.ModifyQPRequest) bool {
	const maxTimer, maxRetries = 31, 7
	port := &q.device.port
	for attribute, valid := range map[uint32]bool{
		uverbs.QPAttrPort:      r.PortNum == onlyPort,
		uverbs.QPAttrPkeyIndex: int(r.PkeyIndex) < len(port.pkeys),
		uverbs.QPAttrDest:      port.allows(r.Dest),
		uverbs.QPAttrAltPath: port.infiniBand() && port.allows(r.AltDest) && r.AltPortNum == onlyPort &&
			int(r.AltPkeyIndex) < len(port.pkeys) && r.AltTimeout <= maxTimer,
		uverbs.QPAttrPathMigState:    r.PathMigState == uverbs.MigRearm || r.PathMigState == uverbs.MigMigrated && q.migration != uverbs.MigRearm,
		uverbs.QPAttrPathMTU:         r.PathMTU >= 1 && r.PathMTU <= port.mtu,
		uverbs.QPAttrMaxRdAtomic:     r.MaxRdAtomic <= maxReads,
		uverbs.QPAttrMaxDestRdAtomic: r.MaxDestRdAtomic <= maxReads,
		uverbs.QPAttrMinRNRTimer:     r.MinRNRTimer <= maxTimer,
		uverbs.QPAttrTimeout:         r.Timeout <= maxTimer,
		uverbs.QPAttrRetryCnt:        r.RetryCnt <= maxRetries,
		uverbs.QPAttrRNRRetry:        r.RNRRetry <= maxRetries,
	} {
		if r.AttrMask&attribute != 0 && !valid {
			return false
		}
	}
	return true
}

func (a *attributes) take(r *uverbs.ModifyQPRequest) {
	const psnRange = 1 << 24
	setIf(r.AttrMask&uverbs.QPAttrAccessFlags, &a.access, access(r.QPAccessFlags))
	setIf(r.AttrMask&uverbs.QPAttrPkeyIndex, &a.pkeyIndex, r.PkeyIndex)
	setIf(r.AttrMask&uverbs.QPAttrDest, &a.dest, r.Dest)
	setIf(r.AttrMask&uverbs.QPAttrAltPath, &a.alternate, route{r.AltDest, r.AltPkeyIndex, r.AltTimeout})
	setIf(r.AttrMask&uverbs.QPAttrPathMTU, &a.mtu, r.PathMTU)
	setIf(r.AttrMask&uverbs.QPAttrMaxRdAtomic, &a.requesterDepth, r.MaxRdAtomic)
	setIf(r.AttrMask&uverbs.QPAttrQKey, &a.qkey, r.Qkey)
	setIf(r.AttrMask&uverbs.QPAttrDestQPNum, &a.peerNumber, r.DestQPNum)
	setIf(r.AttrMask&uverbs.QPAttrSQPSN, &a.sendPSN, r.SQPSN%psnRange)
	setIf(r.AttrMask&uverbs.QPAttrRQPSN, &a.receivePSN, r.RQPSN%psnRange)
	setIf(r.AttrMask&uverbs.QPAttrMaxDestRdAtomic, &a.responderDepth, r.MaxDestRdAtomic)
	setIf(r.AttrMask&uverbs.QPAttrMinRNRTimer, &a.rnrTimer, r.MinRNRTimer)
	setIf(r.AttrMask&uverbs.QPAttrTimeout, &a.ackTimeout, r.Timeout)
	setIf(r.AttrMask&uverbs.QPAttrRetryCnt, &a.retries, r.RetryCnt)
	setIf(r.AttrMask&uverbs.QPAttrRNRRetry, &a.rnrRetries, r.RNRRetry)
}

func setIf[T any](maskBit uint32, field *T, value T) {
	if maskBit != 0 {
		*field = value
	}
}

func (c *command) queryQP(r *uverbs.QueryQPRequest) (response uverbs.QueryQPResponse, _ error) {
	q, err := find[*qp](c.deviceFile, r.QPHandle)
	if err != nil {
		return response, err
	}
	return uverbs.QueryQPResponse{
		QPState: q.state, PortNum: onlyPort, QPAccessFlags: uint32(q.access), Qkey: q.qkey,
		Dest: q.dest, PkeyIndex: q.pkeyIndex, Timeout: q.ackTimeout,
		AltDest: q.alternate.dest, AltPkeyIndex: q.alternate.pkeyIndex, AltTimeout: q.alternate.ackTimeout, PathMigState: q.migration,
		PathMTU: q.mtu, DestQPNum: q.peerNumber, RQPSN: q.receivePSN, SQPSN: q.sendPSN,
		MaxRdAtomic: q.requesterDepth, MaxDestRdAtomic: q.responderDepth,
		MinRNRTimer: q.rnrTimer, RetryCnt: q.retries, RNRRetry: q.rnrRetries,
	}, nil
}
