package qlnxr

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
)

// PostSend deals itself with the request whose latency counts, a lone inline send.
// That is postChain, less all that such a request rules out.
func (q *qp) PostSend(requests []driver.SendRequest) (int, error) {
	if len(requests) != 1 {
		return q.postChain(requests)
	}
	request, send := &requests[0], &q.send
	posted, length := send.posted.load(), len(request.Inline)
	emptyOrPushed := length <= q.push.enhanced
	if request.Op != driver.OpSend || len(request.Segments) > 0 || emptyOrPushed || length > int(q.caps.MaxInlineData) ||
		q.xrc || posted-send.retired.load() == send.depth {
		return q.postChain(requests)
	}
	signaled := q.signalAll || request.Flags&driver.Signaled != 0
	*send.request(posted) = pending{request.ID, uint32(length), uint8(driver.Sent), signaled}
	header := send.produce()
	le.PutUint32(header[headerLength:], uint32(length))
	*send.produce() = element{}
	flags := headerFlagsOf(request, signaled)
	q.finish(header, operations[driver.OpSend].wqeType, flags, 2+send.putInline(request.Inline))
	send.posted.publish(posted + 1)
	send.doorbell.ringWork(posted + 1)
	return 1, nil
}

func (q *qp) postChain(requests []driver.SendRequest) (count int, err error) {
	send := &q.send
	posted, retired := send.posted.load(), send.retired.load()
	announced := posted // what the adapter has been told of
	for ; count < len(requests); count++ {
		request := &requests[count]
		op, length := classify(request)
		if err = q.admit(request, op, length); err != nil {
			break
		}
		if posted-retired == send.depth {
			err = driver.ErrQueueFull
			break
		}
		idle, start := posted == retired, send.next
		signaled := q.signalAll || request.Flags&driver.Signaled != 0
		*send.request(posted) = pending{request.ID, uint32(length), uint8(op.completes), signaled}
		q.writeSend(request, op, uint32(length), signaled)
		posted++

		if idle && q.push.allows(request, length) && q.tryPush(request, op, start, posted) {
			announced = posted
		}
	}
	if announced != posted {
		send.posted.publish(posted)
		send.doorbell.ringWork(posted)
	}
	return count, err
}

var unknownOperation operation

// classify returns a request's operation and the length of its message.
func classify(request *driver.SendRequest) (*operation, uint64) {
	op := &unknownOperation
	if request.Op < driver.SendOp(len(operations)) {
		op = &operations[request.Op]
	}
	return op, uint64(len(request.Inline)) + driver.Length(request.Segments)
}

// admit refuses what a descriptor cannot say or the adapter cannot do, before
// any of it is in the ring.
func (q *qp) admit(request *driver.SendRequest, op *operation, length uint64) error {
	switch {
	case op.traits == 0:
		return fmt.Errorf("%w: unknown operation %d", driver.ErrInvalid, request.Op)
	case len(request.Segments) > maxSegments:
		return errSegments(request.Segments)
	case len(request.Inline) > int(q.caps.MaxInlineData):
		return fmt.Errorf("%w: %d inline bytes; the queue pair takes %d", driver.ErrInvalid, len(request.Inline), q.caps.MaxInlineData)
	case len(request.Inline) > 0 && (len(request.Segments) > 0 || !op.has(hasPayload)):
		return fmt.Errorf("%w: inline bytes must be the whole of a send or a write", driver.ErrInvalid)
	case length > maxMessage:
		return fmt.Errorf("%w: %d bytes; a message holds %d", driver.ErrInvalid, length, maxMessage)
	case op.has(hasImmediate) && q.device.iwarp:
		return fmt.Errorf("%w: iWARP has no immediate data", driver.ErrNotOffered)
	case !op.has(hasOperands):
	case !q.atomics:
		return fmt.Errorf("%w: atomics, which need support along the adapter's PCIe path", driver.ErrNotOffered)
	case len(request.Segments) != 1 || length != 8:
		return fmt.Errorf("%w: an atomic needs one segment of 8 bytes", driver.ErrInvalid)
	}
	return nil
}

// writeSend adds a descriptor. The order of its stores does not matter, because
// the adapter reads none of them before the doorbell.
func (q *qp) writeSend(request *driver.SendRequest, op *operation, length uint32, signaled bool) {
	ring := &q.send.chain
	header, target := ring.produce(), ring.produce()
	size := uint8(2)

	switch {
	case op.has(hasImmediate):
		le.PutUint32(header[headerImmediate:], request.Immediate)
	case op.has(hasInvalidate):
		le.PutUint32(header[headerImmediate:], uint32(request.Invalidate))
	}
	if q.xrc {
		le.PutUint32(header[headerRemoteSRQ:], uint32(request.RemoteSRQ))
	}

	if op.has(hasOperands) {
		ring.putOperands(request)
		size++
	} else {
		le.PutUint32(header[headerLength:], length)
		*target = element{}
	}
	if op.has(hasTarget) {
		le.PutUint64(target[0:], request.Remote.Address)
		le.PutUint32(target[8:], uint32(request.Remote.Key))
	}

	if len(request.Inline) > 0 {
		size += ring.putInline(request.Inline)
	}
	for _, segment := range request.Segments {
		ring.putGather(segment)
		size++
	}

	q.finish(header, op.wqeType, headerFlagsOf(request, signaled), size)
}

func (q *qp) finish(header *element, wqeType, flags, size uint8) {
	header[headerType] = wqeType
	header[headerFlags] = flags
	header[headerSize] = size
	header[headerPreviousSize] = q.previousSize
	q.previousSize = size
}

// requestFlags has an entry for each combination of a request's flags.
var requestFlags = func() (table [8]uint8) {
	for flags := range driver.SendFlags(len(table)) {
		if flags&driver.Fence != 0 {
			table[flags] |= flagFence
		}
		if flags&driver.Solicited != 0 {
			table[flags] |= flagSolicited
		}
	}
	return table
}()

func headerFlagsOf(request *driver.SendRequest, signaled bool) (flags uint8) {
	flags = requestFlags[request.Flags%8]
	if signaled {
		flags |= flagSignaled
	}
	if len(request.Inline) > 0 {
		flags |= flagInline
	}
	return flags
}
