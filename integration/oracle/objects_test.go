//go:build linux && amd64

package oracle

import (
	"cmp"
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// The script's queues. Each has a twin on either side, under the same handle.

type cq struct {
	handle uverbs.Handle
	twins  [2]driver.CQ
	// expected is what the adapter has reported and nobody has polled.
	expected []expectation
	written  int
}

type srq struct {
	receiveQueue
	twins [2]driver.SRQ
	xrcCQ *cq // or nil
}

// A receiveQueue is a queue pair's own, or an SRQ.
type receiveQueue struct {
	handle          uverbs.Handle
	verb            verb
	post            [2]func([]driver.RecvRequest) (int, error)
	depth, segments int
	// waiting have not been fetched by the adapter.
	waiting []driver.RecvRequest
	posted  int
}

type qp struct {
	handle         uverbs.Handle
	twins          [2]driver.QP
	kind           uverbs.QPType
	caps           uverbs.QPCaps
	signalsAll     bool
	sendCQ, recvCQ *cq
	receives       *receiveQueue // nil for an XRC sender
	failed         bool

	// waiting have not been fetched by the adapter.
	waiting []driver.SendRequest
	// unretired hold their slots, until a later completion is polled.
	unretired []driver.RequestID
	// unreported have succeeded since the last CQE, and asked for none.
	unreported []driver.RequestID
	posted     int
}

const mtu1024 = 3

func (r *script) newest() uverbs.Handle { return r.sides[ourSide].kernel.newest().handle }

func (r *script) depth() uint32 {
	if r.Endures {
		return 100
	} else if r.LongChains {
		return uint32(r.between(longChain/2, longChain))
	}
	return uint32(r.between(1, 40))
}

func (r *script) createCQ(timestamps bool) *cq {
	c, entries := &cq{}, r.depth()+2
	r.must(verbCreateCQ, 0, func(s *side, seen *outcome) (err error) {
		c.twins[s.index], err = s.device.CreateCQ(driver.CQRequest{
			CreateCQRequest: uverbs.CreateCQRequest{CQE: entries, CompChannel: -1}, Timestamps: timestamps,
		})
		if err == nil {
			seen.Values = []uint32{uint32(c.twins[s.index].Entries())}
		}
		return err
	})
	c.handle = r.newest()
	return c
}

func (r *script) resize(c *cq) {
	if !r.Resizes {
		return
	}
	entries, before := r.between(1, 150), c.twins[ourSide].Entries()
	result := r.both(verbResizeCQ, c.handle, func(s *side, seen *outcome) error {
		err := c.twins[s.index].(driver.ResizableCQ).Resize(entries)
		seen.Values = []uint32{uint32(c.twins[s.index].Entries())}
		return err
	})
	if int(result.Values[0]) != before {
		r.tally.Moved += len(c.expected)
		c.written = 0
	}
}

func (r *script) createSRQ(xrcCQ *cq) *srq {
	q := &srq{xrcCQ: xrcCQ, receiveQueue: receiveQueue{verb: verbPostSRQ}}
	depth, segments := r.depth(), uint32(r.between(1, r.MaxSegments))
	for _, d := range r.Differences {
		if d.AvoidsInSRQ != nil {
			d.AvoidsInSRQ(&depth)
		}
	}
	r.must(verbCreateSRQ, 0, func(s *side, seen *outcome) error {
		request := driver.SRQRequest{PD: s.pd}
		request.PDHandle, request.MaxWR, request.MaxSGE = s.pd.Handle, depth, segments
		if xrcCQ != nil {
			request.XRC = &driver.XRCTarget{CQ: xrcCQ.twins[s.index]}
		}
		twin, err := s.device.CreateSRQ(request)
		if err != nil {
			return err
		}
		q.twins[s.index], q.post[s.index] = twin, twin.PostRecv
		granted, grantedSegments := twin.Caps()
		seen.Values = []uint32{uint32(granted), uint32(grantedSegments)}
		if xrcCQ != nil {
			seen.Values = append(seen.Values, uint32(twin.Number()))
		}
		return nil
	})
	q.handle = r.newest()
	q.depth, q.segments = q.twins[ourSide].Caps()
	return q
}

func (r *script) createQP(kind uverbs.QPType) *qp {
	q := &qp{kind: kind, sendCQ: pick(r, r.cqs), recvCQ: pick(r, r.cqs), signalsAll: r.oneIn(5)}
	caps := uverbs.QPCaps{
		MaxSendWR: r.depth(), MaxSendSGE: uint32(r.between(1, r.MaxSegments)),
		MaxRecvWR: r.depth(), MaxRecvSGE: uint32(r.between(1, r.MaxSegments)),
		MaxInlineData: uint32(r.between(0, r.MaxInline) >> r.random.IntN(4)),
	}
	for _, d := range r.Differences {
		if d.AvoidsInQP != nil {
			d.AvoidsInQP(kind, &caps)
		}
	}
	var shared *srq
	if kind == uverbs.QPTypeXRCSend {
		q.recvCQ, caps.MaxRecvWR, caps.MaxRecvSGE = q.sendCQ, 0, 0
	} else if len(r.srqs) > 0 && len(r.qps) > 0 && r.oneIn(3) {
		shared, caps.MaxRecvWR, caps.MaxRecvSGE = pick(r, r.srqs[:2]), 0, 0
	}

	r.must(verbCreateQP, 0, func(s *side, seen *outcome) error {
		request := driver.QPRequest{PD: s.pd, SendCQ: q.sendCQ.twins[s.index], RecvCQ: q.recvCQ.twins[s.index]}
		request.CreateQPRequest = uverbs.CreateQPRequest{
			PDHandle: s.pd.Handle, SendCQHandle: q.sendCQ.handle, RecvCQHandle: q.recvCQ.handle,
			QPCaps: caps, QPType: kind, SQSigAll: uint8(flag(q.signalsAll)),
		}
		if shared != nil {
			request.SRQ, request.SRQHandle, request.IsSRQ = shared.twins[s.index], shared.handle, 1
		}
		twin, err := s.device.CreateQP(request)
		if err == nil {
			q.twins[s.index], seen.Values = twin, append(capsOf(twin.Caps()), uint32(twin.Number()))
		}
		return err
	})
	q.handle, q.caps = r.newest(), q.twins[ourSide].Caps()

	if shared != nil {
		q.receives = &shared.receiveQueue
	} else if kind != uverbs.QPTypeXRCSend {
		q.receives = &receiveQueue{
			handle: q.handle, verb: verbPostRecv, depth: int(q.caps.MaxRecvWR), segments: int(q.caps.MaxRecvSGE),
			post: [2]func([]driver.RecvRequest) (int, error){q.twins[ourSide].PostRecv, q.twins[vendorSide].PostRecv},
		}
	}
	r.connect(q)
	return q
}

func (q *qp) sharesReceives() bool { return q.receives != nil && q.receives.verb == verbPostSRQ }

func (r *script) modify(q *qp, request uverbs.ModifyQPRequest) {
	request.AttrMask |= uverbs.QPAttrState
	v := verbModifyQP
	if request.QPState == uverbs.QPReset {
		v = verbResetQP
	}
	r.must(v, q.handle, func(s *side, _ *outcome) error { return q.twins[s.index].Modify(request) })
}

func (r *script) connect(q *qp) {
	r.modify(q, uverbs.ModifyQPRequest{QPState: uverbs.QPInit, AttrMask: uverbs.QPAttrPort, PortNum: 1})
	if r.oneIn(2) {
		r.postReceives(q.receives)
	}
	peer := uverbs.QPDest{DGID: peerGID, IsGlobal: 1, PortNum: 1}
	if len(r.qps) > 0 && r.oneIn(4) {
		peer.DGID = localGID
	}
	r.modify(q, uverbs.ModifyQPRequest{
		QPState: uverbs.QPRTR, AttrMask: uverbs.QPAttrDest | uverbs.QPAttrDestQPNum | uverbs.QPAttrPathMTU,
		Dest: peer, DestQPNum: 7, PathMTU: mtu1024,
	})
	r.modify(q, uverbs.ModifyQPRequest{QPState: uverbs.QPRTS})
}

// renew resets a queue pair or replaces it, whatever it has in flight.
func (r *script) renew(q *qp) {
	if !r.Cleans {
		r.drain(q.sendCQ)
		r.drain(q.recvCQ)
	}
	for _, c := range []*cq{q.sendCQ, q.recvCQ} {
		r.forget(c, driver.QPNumber(q.handle))
	}
	if r.Resets && r.oneIn(2) {
		r.modify(q, uverbs.ModifyQPRequest{QPState: uverbs.QPError}) // qedr knows no other way there
		r.modify(q, uverbs.ModifyQPRequest{QPState: uverbs.QPReset})
		q.failed, q.waiting, q.unretired, q.unreported, q.posted = false, nil, nil, nil, 0
		if q.receives != nil && !q.sharesReceives() {
			q.receives.waiting, q.receives.posted = nil, 0
		}
		r.connect(q)
		return
	}
	r.must(verbDestroyQP, q.handle, func(s *side, _ *outcome) error { return q.twins[s.index].Destroy() })
	*q = *r.createQP(pick(r, r.QPTypes))
}

// forget expects a queue pair's completions to be cleaned out of a CQ.
func (r *script) forget(c *cq, number driver.QPNumber) {
	before := len(c.expected)
	c.expected = slices.DeleteFunc(c.expected, func(e expectation) bool { return e.QP == number })
	r.tally.Cleaned += before - len(c.expected)
}

// xrcReceiver stands for a queue pair that feeds an XRC SRQ. It has no rings, so
// no back end knows of it. ConnectX sets this bit in the numbers of such QPs.
const xrcReceiver = 1<<23 | 0x4321

func (r *script) useXRC() {
	if !r.XRCSRQs {
		return
	}
	q := r.srqs[len(r.srqs)-1]
	switch {
	case r.oneIn(30):
		r.forget(q.xrcCQ, xrcReceiver)
		r.must(verbDestroySRQ, q.handle, func(s *side, _ *outcome) error { return q.twins[s.index].Destroy() })
		*q = *r.createSRQ(pick(r, r.cqs))
	case r.oneIn(2):
		r.postReceives(&q.receiveQueue)
	default:
		r.completeReceives(&qp{handle: xrcReceiver, kind: uverbs.QPTypeRC, recvCQ: q.xrcCQ, receives: &q.receiveQueue})
	}
}

// destination returns one address, in the form of each side.
func (r *script) destination() (to [2]*driver.Destination) {
	if len(r.ahs) == 0 || r.oneIn(20) {
		r.ahs = append(r.ahs, r.createAH())
	}
	ah, number, key := pick(r, r.ahs), driver.QPNumber(r.random.Uint32()>>8), driver.QKey(r.random.Uint32())
	for i := range to {
		to[i] = &driver.Destination{Vector: ah[i].Vector, QP: number, QKey: key}
	}
	return to
}

func (r *script) createAH() (twins [2]driver.AH) {
	path := driver.Path{Ethernet: !r.InfiniBand, AHAttr: uverbs.AHAttr{
		DGID: [16]byte(r.bytes(16)), FlowLabel: r.random.Uint32() >> 12, SGIDIndex: uint8(r.random.IntN(gidCount)),
		HopLimit: uint8(r.random.Uint32()), TrafficClass: uint8(r.random.Uint32()), DLID: uint16(r.random.Uint32()),
		SL: uint8(r.between(0, 15)), SrcPathBits: uint8(r.between(0, 127)), StaticRate: uint8(r.between(0, cmp.Or(r.MaxRate, 10))),
		IsGlobal: uint8(flag(!r.InfiniBand || r.oneIn(2))), PortNum: 1,
	}}
	if path.Ethernet {
		// A provider needs no neighbour table for a link-local address that holds
		// the MAC, with a VLAN in place of ff:fe.
		path.SL &= 7
		path.DestMAC, path.Tagged = [6]byte(r.bytes(6)), r.oneIn(2)
		middle := uint16(0xfffe)
		if path.Tagged {
			path.VLAN = uint16(r.between(1, 4094))
			middle = path.VLAN
		}
		mac := path.DestMAC
		path.DGID = [16]byte{0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], byte(middle >> 8), byte(middle), mac[3], mac[4], mac[5]}
	}
	for _, d := range r.Differences {
		if d.AvoidsInPath != nil {
			d.AvoidsInPath(&path)
		}
	}
	r.must(verbCreateAH, 0, func(s *side, _ *outcome) (err error) {
		twins[s.index], err = s.device.CreateAH(s.pd, path)
		return err
	})
	return twins
}
