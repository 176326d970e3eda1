package emulator

import (
	"cmp"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// flushInterval is how often a failed queue pair looks for new receives to
// flush. On some families they are posted with no doorbell.
const flushInterval = 10 * time.Millisecond

// maxFlush is more receives than a ring holds, and bounds one full of garbage.
const maxFlush = 1 << 16

type qp struct {
	users
	pinner
	device     *device
	rings      QP
	grant      Grant
	number     uint32
	service    Service
	userHandle uint64

	pd             *pd
	sendCQ, recvCQ *cq
	srq            *srq

	attributes
	requester
	alarm alarm
}

func (c *command) createQP(r *uverbs.CreateQPRequest) (response uverbs.CreateQPResponse, err error) {
	q := &qp{pinner: pinner{file: c.deviceFile}, device: c.device, service: Service(r.QPType), userHandle: r.UserHandle}
	q.alarm = alarm{fabric: c.host.fabric, ring: q.progress}
	if _, carried := required[q.service]; !carried {
		return response, syscall.EOPNOTSUPP
	}
	if err := q.findParents(r); err != nil {
		return response, err
	}
	if model := c.device.model; max(r.MaxSendWR, r.MaxRecvWR) > model.QueueDepth ||
		max(r.MaxSendSGE, r.MaxRecvSGE) > model.Segments || r.MaxInlineData > model.Inline {
		return response, syscall.EINVAL
	}
	if q.number, err = c.device.qps.vacancy(); err != nil {
		return response, err
	}
	spec := QPSpec{
		Number: q.number, Service: q.service, Caps: r.QPCaps, SignalAll: r.SQSigAll != 0, PD: q.pd.number,
		SendCQ: q.sendCQ.ring, RecvCQ: q.recvCQ.ring, Memory: &q.pinner, Regions: &q.pinner, Doorbell: q.doorbell,
	}
	if q.srq != nil {
		spec.SRQ = q.srq.ring
	}
	if q.rings, err = c.context.CreateQP(spec, c.private); err != nil {
		q.release()
		return response, err
	}
	q.grant = q.rings.Grant()
	c.device.qps.entries[q.number] = q
	q.countAsUser(1)
	return uverbs.CreateQPResponse{QPHandle: c.add(q), QPN: q.number, QPCaps: q.grant.Caps}, nil
}

func (q *qp) findParents(r *uverbs.CreateQPRequest) error {
	var errs [4]error
	q.pd, errs[0] = find[*pd](q.file, r.PDHandle)
	q.sendCQ, errs[1] = find[*cq](q.file, r.SendCQHandle)
	q.recvCQ, errs[2] = find[*cq](q.file, r.RecvCQHandle)
	if r.IsSRQ != 0 {
		q.srq, errs[3] = find[*srq](q.file, r.SRQHandle)
	}
	return cmp.Or(errs[:]...)
}

func (q *qp) countAsUser(change users) {
	q.pd.users += change
	q.sendCQ.users += change
	q.recvCQ.users += change
	if q.srq != nil {
		q.srq.users += change
	}
}

func (q *qp) destroy() {
	q.reset()
	q.rings.Destroy()
	q.release()
	q.countAsUser(-1)
	delete(q.device.qps.entries, q.number)
}

// reset drops all work, with no completions.
func (q *qp) reset() {
	q.attributes, q.requester = attributes{}, requester{}
	q.alarm.stop()
}

// peer returns the queue pair at the other end, if each is connected to the other.
func (q *qp) peer() *qp {
	if q.link == nil {
		return nil
	}
	peer := q.link.otherEnd(q.device).qps.entries[q.peerNumber]
	if peer == nil || peer.service != q.service || peer.link != q.link || peer.peerNumber != q.number {
		return nil
	}
	return peer
}

func (q *qp) complete(to *cq, c Completion) {
	c.QP, c.QPHandle = q.number, q.grant.Handle
	if !to.write(c) {
		q.abort(eventQPFatal)
	}
}

// abort is fail for a cause that no completion tells.
func (q *qp) abort(event eventType) {
	if q.state != uverbs.QPError {
		q.file.raise(event, q.userHandle)
		q.fail()
	}
}

func (q *qp) fail() {
	if q.state == uverbs.QPError || q.state == uverbs.QPReset {
		return
	}
	q.state, q.carried = uverbs.QPError, 0
	if q.srq != nil {
		q.file.raise(eventQPLastReceive, q.userHandle)
	}
	q.flush()
}

// flush ends all work that has been posted to a queue pair in the error state.
func (q *qp) flush() {
	for len(q.requests) > 0 {
		q.completeSend(driver.Flushed, len(q.requests) > 1)
	}
	if q.srq != nil {
		return
	}
	recv, ok := q.rings.NextRecv()
	for left := maxFlush; ok && left > 0; left-- {
		next, more := q.rings.NextRecv()
		q.completeRecv(recv, Completion{Status: driver.Flushed, MoreFlushes: more})
		recv, ok = next, more
	}
	if !q.file.disassociated {
		q.alarm.set(time.Now().Add(flushInterval))
	}
}
