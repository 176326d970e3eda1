package mthca

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// maxMemFreeBatch is as many sends as a doorbell can count. Tavor's counts none: it
// follows the links.
const maxMemFreeBatch = 255

var errNoInvalidate = notOffered("a send with invalidate")

func (q *qp) PostSend(requests []driver.SendRequest) (int, error) {
	if len(requests) == 1 && len(requests[0].Segments) == 0 && requests[0].Op != driver.OpSendInvalidate && q.send.vacancies() > 0 {
		q.postBatch(requests) // the case whose latency counts
		return 1, nil
	}
	count, refusal := q.admitSends(requests)
	rest := requests[:count]
	for ; q.device.memFree && len(rest) > maxMemFreeBatch; rest = rest[maxMemFreeBatch:] {
		q.postBatch(rest[:maxMemFreeBatch])
	}
	if len(rest) > 0 {
		q.postBatch(rest)
	}
	return count, refusal
}

// admitSends says how many requests can be posted, and why not the next.
func (q *qp) admitSends(requests []driver.SendRequest) (int, error) {
	vacancies := q.send.vacancies()
	for i := range requests {
		switch {
		case i == vacancies:
			return i, driver.ErrQueueFull
		case requests[i].Op == driver.OpSendInvalidate:
			return i, errNoInvalidate
		case !mlx.Countable(requests[i].Segments):
			return i, mlx.ErrSegmentSize
		}
	}
	return len(requests), nil
}

// postBatch adds WQEs to the list, and rings once. The doorbell describes the first,
// for an adapter that had stopped at the end of the list and will not read the link.
func (q *qp) postBatch(batch []driver.SendRequest) {
	d, sq := q.device, &q.send
	first, second := sq.offset(sq.free), uint32(q.number)<<8
	if d.memFree {
		first = uint32(len(batch))<<24 | (sq.posted&0xffff)<<8
	}
	for i := range batch {
		r, offset := &batch[i], sq.offset(sq.free)
		opcode, units := uint32(mlx.OpcodeOf(r.Op)), q.write(sq.memory[offset:], r)/unit
		var fence uint32
		if r.Flags&driver.Fence != 0 {
			fence = fenceBit
		}
		if i == 0 {
			first, second = first|opcode|fence>>1, second|units // a doorbell has the fence a bit lower
		}
		// Within a batch, a Tavor goes straight from one WQE to the next.
		var counted uint32
		if i == 0 || d.memFree {
			counted = awaitDoorbell
		}
		previous := sq.next(sq.latest)
		sq.push(request{id: r.ID, size: uint8(counted | units)})
		previous.Link = mlx.Big32(offset | opcode)
		previous.Size.Publish(counted | fence | units) // after the WQE and the link, which it makes valid
	}
	if d.memFree {
		q.memory.records[sendRecord].count.Publish(sq.posted & 0xffff)
	}
	d.doorbells.Store64(sendDoorbell, joinWords(first, second))
}

// sendFlags has an entry for each combination of a request's flags.
var sendFlags = func() (table [8]mlx.BE32) {
	for flags := range driver.SendFlags(len(table)) {
		table[flags] = mlx.Big32(flagAlways)
		if flags&driver.Signaled != 0 {
			table[flags] |= mlx.Big32(flagCompletion)
		}
		if flags&driver.Solicited != 0 {
			table[flags] |= mlx.Big32(flagSolicited)
		}
	}
	return table
}()

func (q *qp) write(wqe []byte, r *driver.SendRequest) (size uint32) {
	next := uverbs.View[nextSegment](wqe)
	if !q.device.memFree {
		next.Link, next.Size = 0, 0 // the list ends here; a mem-free adapter goes by the count
	}
	next.Flags, size = sendFlags[r.Flags%8], nextSize
	if r.Op != driver.OpSend || q.kind == uverbs.QPTypeUD {
		if r.Op == driver.OpSendImmediate || r.Op == driver.OpWriteImmediate {
			next.Immediate = mlx.Big32(r.Immediate)
		}
		size += q.writeTarget(wqe[nextSize:], r)
	}
	if len(r.Inline) == 0 {
		return size + writeSegments(wqe[size:], r.Segments)
	}
	*uverbs.View[mlx.BE32](wqe[size:]) = mlx.Big32(mlx.InlineBit | uint32(len(r.Inline)))
	size += mlx.InlineHeaderSize
	return mlx.RoundUp(size+uint32(copy(wqe[size:], r.Inline)), unit)
}

// writeTarget writes the segments that say where a request goes.
func (q *qp) writeTarget(to []byte, r *driver.SendRequest) (size uint32) {
	switch {
	case q.kind == uverbs.QPTypeUD:
		*uverbs.View[datagramSegment](to) = datagramSegment{
			Path: [vectorSize]byte(r.To.Vector[:]), QP: mlx.Big32(uint32(r.To.QP)), QKey: mlx.Big32(uint32(r.To.QKey)),
		}
		return datagramSize
	case r.Op == driver.OpSendImmediate:
		return 0
	}
	uverbs.View[mlx.RemoteSegment](to).Set(r.Remote)
	if r.Op != driver.OpCompareSwap && r.Op != driver.OpFetchAdd {
		return remoteSize
	}
	uverbs.View[mlx.AtomicSegment](to[remoteSize:]).Set(r)
	return remoteSize + atomicSize
}

// writeSegments leaves out empty segments, whose count would stand for 2 GiB.
func writeSegments(to []byte, segments []driver.Segment) (size uint32) {
	for _, segment := range segments {
		if segment.Length > 0 {
			uverbs.View[mlx.DataSegment](to[size:]).Set(segment)
			size += unit
		}
	}
	return size
}
