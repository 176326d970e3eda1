package emulator

import (
	"time"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

const (
	maxMessage = 1 << 31
	// rnrForever is the RNR retry count that never runs out.
	rnrForever = 7
)

// A request is a Send from its doorbell to its completion.
type request struct {
	Send
	link *link
	// due is when it reaches the peer and, once it has, when the answer is back.
	due    time.Time
	status driver.Status
	length uint32
}

// A requester is the sending half of a queue pair.
type requester struct {
	requests []request // oldest first
	carried  int       // how many of those have been to the peer
	// unretired counts the descriptors that the process cannot yet know to be done.
	unretired int
	// When the peer first failed to answer, or to have a receive. Otherwise zero.
	silentSince, unreadySince time.Time
}

// doorbell takes what has been posted.
func (q *qp) doorbell() {
	if q.state == uverbs.QPRTS || q.state == uverbs.QPError {
		q.fetch()
	}
	q.progress()
	// A new receive may be what the peer is waiting for.
	if peer := q.peer(); peer != nil && !peer.unreadySince.IsZero() {
		peer.progress()
	}
}

func (q *qp) fetch() {
	// One more than fits is enough to know, and bounds a ring full of garbage.
	for q.unretired <= q.grant.SendDepth {
		send, ok := q.rings.NextSend()
		if !ok {
			return
		}
		to := q.link
		if q.service == UD {
			to = q.device.linkAlong(send.To.dest())
		}
		q.requests = append(q.requests, request{Send: send, link: to, due: to.arrival()})
		q.unretired++
		q.file.host.requests++
		q.file.host.largestInline = max(q.file.host.largestInline, len(send.Inline))
	}
	if q.state != uverbs.QPError {
		q.abort(eventQPFatal)
	}
}

// progress does all that is due, and sets the alarm for the rest.
func (q *qp) progress() {
	for q.state == uverbs.QPRTS && len(q.requests) > 0 {
		if !q.retire() && !q.carry() {
			break
		}
	}
	if q.state == uverbs.QPError {
		q.flush()
	}
}

// retire completes the oldest request, if its answer is back.
func (q *qp) retire() bool {
	oldest := &q.requests[0]
	if q.carried == 0 || q.alarm.pending(oldest.due) {
		return false
	}
	if !oldest.due.IsZero() && !oldest.link.reaches(q.device) { // or else it came at once
		if !q.outOfRetries() {
			return false
		}
		oldest.status = driver.RetriesExceeded
	}
	q.silentSince = time.Time{}
	q.carried--
	status := oldest.status
	q.completeSend(status, false)
	if status != driver.Success {
		q.fail()
	}
	return true
}

// carry takes the next request to the peer, and reports whether that settled it.
func (q *qp) carry() bool {
	if q.carried == len(q.requests) || q.carried > 0 && q.requests[q.carried-1].status != driver.Success {
		return false
	}
	next := &q.requests[q.carried]
	if q.alarm.pending(next.due) {
		return false
	}
	local, status := q.prepare(next)
	var answerDue time.Time
	if status == driver.Success {
		answer := q.transmit(next, local)
		if q.state != uverbs.QPRTS {
			return false // it was its own peer, or shared a CQ that overran
		}
		if q.service == RC {
			var settled bool
			if status, settled = q.judge(answer); !settled {
				return false
			}
			if answer.kind == answered {
				if answerDue = next.link.arrival(); !next.link.reaches(q.device) {
					answerDue = time.Now()
				}
			}
		}
	}
	next.status, next.due = status, answerDue
	q.carried++
	return true
}

// judge says how a reliable request ends, unless it is to be tried again.
func (q *qp) judge(a answer) (status driver.Status, settled bool) {
	switch a.kind {
	case unanswered:
		// The oldest request is the one whose time runs out.
		return driver.RetriesExceeded, q.carried == 0 && q.outOfRetries() && !q.failOver()
	case unready:
		q.silentSince = time.Time{}
		return driver.RNRRetriesExceeded, q.outOfRNRRetries(a.rnrTimer)
	default:
		if q.unreadySince = (time.Time{}); q.carried == 0 { // or else an earlier answer may be missing
			q.silentSince = time.Time{}
		}
		return a.status, true
	}
}

// outOfRetries and outOfRNRRetries go by the clock and not by a count of tries,
// because a restored link or a new receive has the queue pair try again early.
func (q *qp) outOfRetries() bool {
	if q.ackTimeout == 0 {
		return false
	}
	interval := 4096 * time.Nanosecond << q.ackTimeout
	return q.exhausted(&q.silentSince, interval, time.Duration(q.retries+1)*interval)
}

func (q *qp) outOfRNRRetries(timer uint8) bool {
	interval := rnrInterval(timer)
	patience := time.Duration(q.rnrRetries) * interval
	if q.rnrRetries == rnrForever {
		patience = 1<<63 - 1
	}
	return q.exhausted(&q.unreadySince, interval, patience)
}

func (q *qp) exhausted(since *time.Time, interval, patience time.Duration) bool {
	now := time.Now()
	if since.IsZero() {
		*since = now
	}
	left := patience - now.Sub(*since)
	if left > 0 {
		q.alarm.set(now.Add(min(interval, left)))
	}
	return left <= 0
}

// rnrInterval decodes InfiniBand's timer: 10, 20, 30, 40, 60, 80, 120 µs and so
// on, with 0 for the longest.
func rnrInterval(code uint8) time.Duration {
	switch code {
	case 0:
		code = 32
	case 1:
		return 10 * time.Microsecond
	}
	return time.Duration(2+code%2) * 5 * time.Microsecond << (code / 2)
}

// prepare checks what the sender's adapter can, and finds the local memory.
func (q *qp) prepare(r *request) (local pieces, _ driver.Status) {
	fetches := r.Op == OpRead || r.Op.isAtomic()
	switch {
	case r.Fault != driver.Success:
		return nil, r.Fault
	case !q.service.offers(r.Op), fetches && len(r.Inline) > 0:
		return nil, driver.LocalOperationError
	case len(r.Inline) > 0:
		local = pieces{r.Inline}
	default:
		var needs access
		if fetches {
			needs = localWrite
		}
		var ok bool
		if local, ok = q.pd.gather(r.Segments, needs); !ok {
			return nil, driver.LocalProtectionError
		}
	}
	length := local.length()
	if length > maxMessage || q.service == UD && length > q.device.port.mtuBytes() || r.Op.isAtomic() && length != atomicSize {
		return nil, driver.LocalLengthError
	}
	r.length = uint32(length)
	return local, driver.Success
}

func (q *qp) transmit(r *request, local pieces) answer {
	if !r.link.passes(q.device) {
		return answer{}
	}
	if q.service == UD {
		if to := r.link.otherEnd(q.device).qps.entries[r.To.QP]; to != nil && to.sharesPartition(q) {
			to.takeDatagram(q, r, local)
		}
		return answer{}
	}
	peer := q.peer()
	if peer == nil || !peer.receives() || !peer.hears(q) || q.service == RC && peer.receivePSN != q.sendPSN {
		return answer{}
	}
	if arrived, whole := r.link.from(q.device).admit(uint64(r.length), 128<<q.mtu); !whole {
		peer.takePart(r, local, uint32(arrived))
		return answer{}
	}
	a := peer.respond(q, r, local)
	if a.kind == unready && !r.link.reaches(q.device) {
		return answer{}
	}
	return a
}

// completeSend ends the oldest request.
func (q *qp) completeSend(status driver.Status, moreFlushes bool) {
	r := q.requests[0]
	q.requests[0] = request{}
	q.requests = q.requests[1:]
	if status == driver.Success && !r.Signaled {
		return
	}
	q.unretired = len(q.requests)
	q.complete(q.sendCQ, Completion{Tag: r.Tag, Status: status, MoreFlushes: moreFlushes, Op: r.Op, Length: r.length})
}

func (o Op) isAtomic() bool { return o == OpCompareSwap || o == OpFetchAdd }

func (s Service) offers(op Op) bool {
	switch op {
	case OpSend, OpSendImmediate:
		return true
	case OpWrite, OpWriteImmediate:
		return s != UD
	case OpSendInvalidate, OpRead, OpCompareSwap, OpFetchAdd:
		return s == RC
	}
	return false
}
