//go:build linux && (amd64 || arm64)

package ibverbs

import (
	"errors"
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

type qp struct {
	device *context
	ibv    *ibvQP
	caps   uverbs.QPCaps
	send   sendQueue
	recv   recvQueue
}

func (c *context) CreateQP(request driver.QPRequest) (driver.QP, error) {
	if request.QPType == uverbs.QPTypeXRCSend {
		return nil, fmt.Errorf("%w: package ibverbs has no XRC", driver.ErrNotOffered)
	}
	if c.ignoresInline && request.MaxInlineData > 0 {
		return nil, fmt.Errorf("%w: the provider of %v sends nothing inline", driver.ErrInvalid, c.info.Driver)
	}
	attr := ibvQPInitAttr{
		QPContext: request.UserHandle, SendCQ: request.SendCQ.(*cq).ibv, RecvCQ: request.RecvCQ.(*cq).ibv,
		Cap: request.QPCaps, QPType: uint32(request.QPType), SQSigAll: uint32(request.SQSigAll),
	}
	// Inline bytes go in a segment, and several providers refuse an empty queue.
	attr.Cap.MaxSendWR, attr.Cap.MaxSendSGE = max(attr.Cap.MaxSendWR, 1), max(attr.Cap.MaxSendSGE, 1)
	if request.SRQ != nil {
		attr.SRQ = request.SRQ.(*srq).ibv
	} else {
		attr.Cap.MaxRecvWR, attr.Cap.MaxRecvSGE = max(attr.Cap.MaxRecvWR, 1), max(attr.Cap.MaxRecvSGE, 1)
	}
	pd := c.pds.get(request.PDHandle)
	ibv, err := create(c.lib, "ibv_create_qp", func() *ibvQP { return c.lib.createQP(pd, &attr) })
	if errors.Is(err, errUnexplained) { // which is how bnxt_re's refuses a size
		return nil, fmt.Errorf("%w: a queue pair of this size, with %d inline bytes: %w", driver.ErrInvalid, request.MaxInlineData, err)
	}
	if err != nil {
		return nil, err
	}
	q := &qp{device: c, ibv: ibv, caps: attr.Cap, recv: recvQueue{quirks: c.quirks}}
	if request.QPType == uverbs.QPTypeUD {
		q.send.ahs = &c.ahs
	}
	if c.info.Driver == uverbs.DriverRXE || c.info.Driver == uverbs.DriverSIW {
		q.send.doorbell = uverbs.OnDescriptor(int(c.ibv.CmdFD), c.info).PrepareDoorbell(ibv.Handle)
	}
	if err := errors.Join(
		q.send.alloc(c.lib, call{c.ibv.PostSend, [3]uintptr{addressOf(ibv)}}, q.caps),
		q.recv.alloc(c.lib, call{c.ibv.PostRecv, [3]uintptr{addressOf(ibv)}}, q.caps.MaxRecvSGE),
	); err != nil {
		return nil, errors.Join(err, q.Destroy())
	}
	return q, nil
}

func (q *qp) Handle() uverbs.Handle   { return q.ibv.Handle }
func (q *qp) Number() driver.QPNumber { return q.ibv.QPNum }
func (q *qp) Caps() uverbs.QPCaps     { return q.caps }

func (q *qp) PostSend(requests []driver.SendRequest) (int, error) { return q.send.PostSend(requests) }
func (q *qp) PostRecv(requests []driver.RecvRequest) (int, error) { return q.recv.PostRecv(requests) }

// Modify passes the mask on as it is: its bits are the kernel's.
func (q *qp) Modify(r uverbs.ModifyQPRequest) error {
	if q.device.info.IWARP && r.AttrMask&uverbs.QPAttrState != 0 && r.QPState == uverbs.QPReset {
		return fmt.Errorf("%w: an iWARP queue pair cannot be reset; make a new one", driver.ErrNotOffered)
	}
	attr := ibvQPAttr{
		QPState: uint32(r.QPState), PathMTU: uint32(r.PathMTU), PathMigState: uint32(r.PathMigState),
		Qkey: r.Qkey, RQPSN: r.RQPSN, SQPSN: r.SQPSN, DestQPNum: r.DestQPNum, QPAccessFlags: r.QPAccessFlags,
		AHAttr: ahAttrOf(r.Dest.Attr()), PortNum: r.PortNum, PkeyIndex: r.PkeyIndex, Timeout: r.Timeout,
		AltAHAttr: ahAttrOf(r.AltDest.Attr()), AltPortNum: r.AltPortNum, AltPkeyIndex: r.AltPkeyIndex, AltTimeout: r.AltTimeout,
		MaxRdAtomic: r.MaxRdAtomic, MaxDestRdAtomic: r.MaxDestRdAtomic,
		MinRNRTimer: r.MinRNRTimer, RetryCnt: r.RetryCnt, RNRRetry: r.RNRRetry,
	}
	lib := q.device.lib
	return lib.do("ibv_modify_qp", func() int32 { return lib.modifyQP(q.ibv, &attr, r.AttrMask) })
}

func (c *context) QueryQP(of driver.QP, mask uint32) (uverbs.QueryQPResponse, error) {
	var a ibvQPAttr
	err := c.lib.do("ibv_query_qp", func() int32 { return c.lib.queryQP(of.(*qp).ibv, &a, mask, new(ibvQPInitAttr)) })
	return uverbs.QueryQPResponse{
		QPState: uverbs.QPState(a.QPState), PathMTU: uint8(a.PathMTU), PathMigState: uverbs.MigState(a.PathMigState),
		Qkey: a.Qkey, RQPSN: a.RQPSN, SQPSN: a.SQPSN, DestQPNum: a.DestQPNum, QPAccessFlags: a.QPAccessFlags,
		Dest: a.AHAttr.dest(), PortNum: a.PortNum, PkeyIndex: a.PkeyIndex, Timeout: a.Timeout,
		AltDest: a.AltAHAttr.dest(), AltPkeyIndex: a.AltPkeyIndex, AltTimeout: a.AltTimeout,
		MaxRdAtomic: a.MaxRdAtomic, MaxDestRdAtomic: a.MaxDestRdAtomic,
		MinRNRTimer: a.MinRNRTimer, RetryCnt: a.RetryCnt, RNRRetry: a.RNRRetry,
	}, err
}

func (q *qp) Destroy() error {
	lib := q.device.lib
	q.send.free(lib)
	q.recv.free(lib)
	return q.device.destroy("ibv_destroy_qp", func() int32 { return lib.destroyQP(q.ibv) })
}
