package verbs

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
)

const (
	maxMessage = 1 << 31
	atomicSize = 8
	knownFlags = Fence | Signaled | Solicited
)

// PostSend posts requests in order, with one doorbell. On an error, the count
// says how many were posted; the next is the one that failed.
func (qp *QP) PostSend(requests []SendRequest) (posted int, err error) {
	qp.sendMu.Lock() // no defer here or in Poll: it shows in the benchmark
	if len(requests) == 1 && qp.plainlyValid(&requests[0]) {
		posted, err = qp.backend.PostSend(requests)
	} else {
		posted, err = qp.checkAndSend(requests)
	}
	qp.sendMu.Unlock()
	return posted, err
}

func (qp *QP) checkAndSend(requests []SendRequest) (int, error) {
	if qp.ops == 0 {
		return 0, qp.whyNoSends()
	}
	for i := range requests {
		if invalid := qp.checkSend(&requests[i]); invalid != nil {
			return postBefore(qp.backend.PostSend, requests[:i], invalid)
		}
	}
	return qp.backend.PostSend(requests)
}

// plainlyValid lets the request for which latency matters most, a lone inline
// one, through with no call to checkSend.
func (qp *QP) plainlyValid(r *SendRequest) bool {
	return (qp.ops &^ fetchOps).has(r.Op) && r.Flags&^knownFlags == 0 && qp.kind != UD && r.To == nil &&
		len(r.Segments) == 0 && len(r.Inline) <= qp.capacity.Inline
}

func (qp *QP) whyNoSends() error {
	switch {
	case qp.backend == nil:
		return ErrClosed
	case qp.kind == xrcRecv:
		return fmt.Errorf("%w: the queue pair of an XRC domain does not send", ErrInvalid)
	}
	return fmt.Errorf("%w: sending needs ReadyToSend", ErrState)
}

func (qp *QP) checkSend(r *SendRequest) error {
	switch {
	case !qp.ops.has(r.Op):
		return qp.whyNot(r.Op)
	case r.Flags&^knownFlags != 0:
		return fmt.Errorf("%w: unknown flags %#x", ErrInvalid, r.Flags)
	case r.To == nil && qp.kind == UD:
		return fmt.Errorf("%w: a datagram needs a Destination", ErrInvalid)
	case r.To != nil && qp.kind != UD && qp.kind != RawPacket:
		return fmt.Errorf("%w: a %v queue pair takes no Destination", ErrInvalid, qp.kind)
	case len(r.Inline) > 0 && len(r.Segments) > 0:
		return fmt.Errorf("%w: both inline bytes and segments", ErrInvalid)
	case len(r.Inline) > 0 && fetchOps.has(r.Op):
		return fmt.Errorf("%w: a read or an atomic cannot be inline", ErrInvalid)
	case len(r.Inline) > qp.capacity.Inline:
		return fmt.Errorf("%w: %d inline bytes; the queue pair takes %d", ErrInvalid, len(r.Inline), qp.capacity.Inline)
	case atomicOps.has(r.Op) && (len(r.Segments) != 1 || r.Segments[0].Length != atomicSize || r.Remote.Address%atomicSize != 0):
		return fmt.Errorf("%w: an atomic needs one segment of 8 bytes, and a Remote that is a multiple of 8", ErrInvalid)
	}
	return checkSegments(r.Segments, qp.capacity.SendSegments)
}

func (qp *QP) whyNot(op SendOp) error {
	switch {
	case !allOps.has(op):
		return fmt.Errorf("%w: unknown operation %d", ErrInvalid, op)
	case !qpTypes[qp.kind].ops.has(op):
		return fmt.Errorf("%w: a %v queue pair lacks operation %d", ErrInvalid, qp.kind, op)
	}
	return fmt.Errorf("%w: a read or an atomic needs SendAttr.Reads above 0", ErrState)
}

// PostRecv posts receives in order. On an error, the count says how many were
// posted; the next is the one that failed.
func (qp *QP) PostRecv(requests []RecvRequest) (int, error) {
	qp.recvMu.Lock()
	defer qp.recvMu.Unlock()
	switch {
	case qp.backend == nil:
		return 0, ErrClosed
	case !qp.receives:
		return 0, fmt.Errorf("%w: the queue pair has no receive queue of its own", ErrInvalid)
	case qp.state == StateReset:
		return 0, fmt.Errorf("%w: receiving needs Init", ErrState)
	}
	if valid, invalid := checkRecvs(requests, qp.capacity.RecvSegments); invalid != nil {
		return postBefore(qp.backend.PostRecv, requests[:valid], invalid)
	}
	return qp.backend.PostRecv(requests)
}

func checkRecvs(requests []RecvRequest, segments int) (valid int, err error) {
	for i := range requests {
		if err := checkSegments(requests[i].Segments, segments); err != nil {
			return i, err
		}
	}
	return len(requests), nil
}

func checkSegments(segments []Segment, limit int) error {
	if len(segments) > limit {
		return fmt.Errorf("%w: %d segments; the queue takes %d", ErrInvalid, len(segments), limit)
	}
	if length := driver.Length(segments); length > maxMessage {
		return fmt.Errorf("%w: %d bytes; a message holds 2 GiB", ErrInvalid, length)
	}
	return nil
}

// postBefore posts the requests that come before an invalid one.
func postBefore[Request SendRequest | RecvRequest](
	post func([]Request) (int, error), valid []Request, invalid error,
) (int, error) {
	if len(valid) > 0 {
		if posted, err := post(valid); err != nil {
			return posted, err
		}
	}
	return len(valid), invalid
}
