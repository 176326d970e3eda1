//go:build linux && amd64

package oracle

import (
	"bytes"
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// Here the script stands in for the fabric: it has each side's adapter fetch
// descriptors and write completions.

// An expectation is a completion as the adapter meant it.
type expectation struct {
	driver.Completion
	sender *qp           // set for a send
	from   *receiveQueue // set for a receive
}

// isMetBy looks at the fields that every family reports. A flag that the
// provider leaves out, as qedr's does an invalidation, is not missed.
func (e expectation) isMetBy(wc driver.Completion) bool {
	switch {
	case wc.ID != e.ID || wc.QP != e.QP || wc.Status != e.Status:
		return false
	case e.Status != driver.Success:
		return true
	case e.sender != nil:
		return wc.Kind == e.Kind && (e.Kind != driver.Read || wc.Length == e.Length)
	}
	return wc.Kind == e.Kind && wc.Length == e.Length &&
		wc.HasImmediate == e.HasImmediate && (!e.HasImmediate || wc.Immediate == e.Immediate) &&
		(!wc.HasInvalidated || wc.Invalidated == e.Invalidated) &&
		(!e.HasGRH || wc.HasGRH && wc.SourceQP == e.SourceQP)
}

var meanings = map[driver.SendOp]struct {
	op   emulator.Op
	kind driver.Kind
}{
	driver.OpSend:           {emulator.OpSend, driver.Sent},
	driver.OpSendImmediate:  {emulator.OpSendImmediate, driver.Sent},
	driver.OpSendInvalidate: {emulator.OpSendInvalidate, driver.Sent},
	driver.OpWrite:          {emulator.OpWrite, driver.Written},
	driver.OpWriteImmediate: {emulator.OpWriteImmediate, driver.Written},
	driver.OpRead:           {emulator.OpRead, driver.Read},
	driver.OpCompareSwap:    {emulator.OpCompareSwap, driver.CompareSwapped},
	driver.OpFetchAdd:       {emulator.OpFetchAdd, driver.FetchAdded},
}

func (r *script) completeSends(q *qp) {
	for range min(2*r.chainLength(), len(q.waiting)) {
		r.completeSend(q, driver.Success)
	}
}

func (r *script) completeSend(q *qp, status driver.Status) {
	request := q.waiting[0]
	q.waiting = q.waiting[1:]
	signaled := q.signalsAll || request.Flags&driver.Signaled != 0
	var tags [2]emulator.Tag
	for i, s := range r.sides {
		send, ok := s.kernel.objects[q.handle].qp.NextSend()
		if !ok || !r.Opaque && (send.Signaled != signaled || !describes(send, request)) {
			r.failf("the adapter of side %d misread a send:\nposted %+v\n found %+v (%t)", i, request, send, ok)
		}
		tags[i] = send.Tag
	}
	if status == driver.Success && !signaled {
		q.unreported = append(q.unreported, request.ID)
		return
	}
	if status == driver.Flushed && r.FlushesUnreported {
		for _, id := range q.unreported {
			q.sendCQ.expected = append(q.sendCQ.expected, expectation{
				sender: q, Completion: driver.Completion{ID: id, QP: driver.QPNumber(q.handle), Status: status},
			})
		}
	}
	q.unreported = nil
	meaning, length := meanings[request.Op], uint32(driver.Length(request.Segments))+uint32(len(request.Inline))
	r.report(q.sendCQ, q, tags, emulator.Completion{
		Status: status, Op: meaning.op, Length: length, MoreFlushes: status == driver.Flushed && len(q.waiting) > 0,
	}, expectation{sender: q, Completion: driver.Completion{ID: request.ID, Kind: meaning.kind, Length: length}})
}

// describes says whether an adapter has found a request in its descriptor.
func describes(send emulator.Send, request driver.SendRequest) bool {
	if send.Fault != driver.Success || send.Op != meanings[request.Op].op ||
		!bytes.Equal(send.Inline, request.Inline) || !sameSegments(send.Segments, request.Segments) {
		return false
	}
	switch request.Op {
	case driver.OpSend:
		return true
	case driver.OpSendImmediate:
		return send.Immediate == request.Immediate
	case driver.OpSendInvalidate:
		return send.Immediate == uint32(request.Invalidate)
	case driver.OpWriteImmediate:
		return send.Remote == request.Remote && send.Immediate == request.Immediate
	case driver.OpCompareSwap:
		return send.Remote == request.Remote && send.Compare == request.Compare && send.Operand == request.Swap
	case driver.OpFetchAdd:
		return send.Remote == request.Remote && send.Operand == request.Add
	}
	return send.Remote == request.Remote
}

// sameSegments overlooks empty ones, which an adapter may drop.
func sameSegments(found, posted []driver.Segment) bool {
	empty := func(s driver.Segment) bool { return s.Length == 0 }
	return slices.Equal(slices.DeleteFunc(slices.Clone(found), empty), slices.DeleteFunc(slices.Clone(posted), empty))
}

func (r *script) completeReceives(q *qp) {
	if q.receives == nil {
		return
	}
	for range min(2*r.chainLength(), len(q.receives.waiting)) {
		r.completeReceive(q, driver.Success)
	}
}

func (r *script) completeReceive(q *qp, status driver.Status) {
	from := q.receives
	request := from.waiting[0]
	from.waiting = from.waiting[1:]
	var tags [2]emulator.Tag
	for i, s := range r.sides {
		recv, ok := s.kernel.objects[from.handle].nextRecv()
		if !ok || !r.Opaque && (recv.Fault != driver.Success || !sameSegments(recv.Segments, request.Segments)) {
			r.failf("the adapter of side %d misread a receive:\nposted %+v\n found %+v (%t)", i, request, recv, ok)
		}
		tags[i] = recv.Tag
	}

	arrival := emulator.Completion{
		Receive: true, Shared: q.sharesReceives(), Status: status, Op: r.arrivingOp(q.kind),
		Length: r.random.Uint32() >> r.between(1, 32), Immediate: r.random.Uint32(), Solicited: r.oneIn(3),
		MoreFlushes: status == driver.Flushed && len(from.waiting) > 0,
	}
	if q.kind == uverbs.QPTypeUD {
		arrival.SourceQP, arrival.GRH = r.random.Uint32()>>8, !r.InfiniBand || r.oneIn(2)
	}
	meant := driver.Completion{
		ID: request.ID, Kind: driver.Received, Length: arrival.Length,
		HasImmediate: arrival.Op == emulator.OpSendImmediate || arrival.Op == emulator.OpWriteImmediate,
		Immediate:    arrival.Immediate, Invalidated: driver.RemoteKey(arrival.Immediate),
		HasGRH: arrival.GRH, SourceQP: driver.QPNumber(arrival.SourceQP),
	}
	if arrival.Op == emulator.OpWriteImmediate {
		meant.Kind = driver.ReceivedWrite
	}
	r.report(q.recvCQ, q, tags, arrival, expectation{from: from, Completion: meant})
}

func (o *object) nextRecv() (emulator.Recv, bool) {
	if o.kind == srqObject {
		return o.srq.NextRecv()
	}
	return o.qp.NextRecv()
}

// arrivingOp is a peer's operation that uses up a receive.
func (r *script) arrivingOp(kind uverbs.QPType) emulator.Op {
	for {
		switch op := meanings[r.op(kind)].op; op {
		case emulator.OpSend, emulator.OpSendImmediate, emulator.OpSendInvalidate, emulator.OpWriteImmediate:
			return op
		}
	}
}

// report has both adapters write an entry. If the CQ is full, it polls first.
func (r *script) report(c *cq, q *qp, tags [2]emulator.Tag, entry emulator.Completion, e expectation) {
	entry.QP = uint32(q.handle)
	for {
		var written [2]bool
		for i, s := range r.sides {
			entry.Tag = tags[i]
			if q.handle != xrcReceiver {
				entry.QPHandle = s.kernel.objects[q.handle].qp.Grant().Handle
			}
			written[i] = s.kernel.objects[c.handle].cq.Write(entry)
		}
		if written[ourSide] != written[vendorSide] {
			r.failf("only one side's CQ has room: %v", written)
		}
		if written[ourSide] {
			break
		}
		if r.poll(c) == 0 {
			r.failf("a CQ is both full and empty")
		}
	}
	e.QP, e.Status = driver.QPNumber(q.handle), entry.Status
	c.expected = append(c.expected, e)
	c.written++
	r.tally.CQLaps = max(r.tally.CQLaps, c.written/c.twins[ourSide].Entries())
}

// fail ends a request with an error, and flushes all the others.
func (r *script) fail(q *qp) {
	switch {
	case len(q.waiting) > 0 && r.oneIn(2):
		r.completeSend(q, pick(r, r.SendErrors))
	case q.receives != nil && len(q.receives.waiting) > 0:
		r.completeReceive(q, pick(r, r.RecvErrors))
	default:
		return
	}
	for len(q.waiting) > 0 {
		r.completeSend(q, driver.Flushed)
	}
	for q.receives != nil && !q.sharesReceives() && len(q.receives.waiting) > 0 {
		r.completeReceive(q, driver.Flushed)
	}
	q.failed = true
	r.tally.Failures++
}
