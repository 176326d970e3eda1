package mthca

import (
	"github.com/rdmaconn/rdmaconn/internal/driver"
	"github.com/rdmaconn/rdmaconn/internal/mlx"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

const (
	// maxMemFreeBatch is as many sends as a doorbell can count. Tavor's counts
	// none: it follows the links.
	maxMemFreeBatch = 255
	doorbellFence   = 1 << 5
)

var errNoInvalidate = notOffered("a send with invalidate")

func (q *qp) PostSend(requests []driver.SendRequest) (int, error) {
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

// postBatch rings once. The doorbell describes the first WQE, for an adapter that
// had stopped at the end of the list and will not read the link to it.
func (q *qp) postBatch(batch []driver.SendRequest) {
	d, sq := q.device, &q.send
	where := sq.offset(sq.free)
	if d.memFree {
		where = uint32(len(batch))<<24 | (sq.posted&0xffff)<<8
	}
	units := q.link(&batch[0], true)
	for i := 1; i < len(batch); i++ {
		q.link(&batch[i], d.memFree)
	}
	if d.memFree {
		q.memory.records[sendRecord].count.Publish(sq.posted & 0xffff)
	}
	first := uint32(mlx.OpcodeOf(batch[0].Op))
	if batch[0].Flags&driver.Fence != 0 {
		first |= doorbellFence
	}
	d.ring(sendDoorbell, where|first, uint32(q.number)<<8|units)
}

// link writes a WQE, adds it to the list, and returns its size. Unless the WQE is
// counted, an adapter that is running the one before it goes straight on.
func (q *qp) link(r *driver.SendRequest, counted bool) (units uint32) {
	sq := &q.send
	offset := sq.offset(sq.free)
	units = q.write(sq.wqe(sq.free), r) / unit
	size := units
	if counted {
		size |= awaitDoorbell
	}
	if r.Flags&driver.Fence != 0 {
		size |= fenceBit
	}
	previous := sq.push(request{id: r.ID, units: uint8(units), counted: counted})
	previous.Link = mlx.Big32(offset | uint32(mlx.OpcodeOf(r.Op)))
	previous.Size.Publish(size) // after the WQE and the link, which it makes valid
	return units
}

func (q *qp) write(wqe []byte, r *driver.SendRequest) (size uint32) {
	next := uverbs.View[nextSegment](wqe)
	if !q.device.memFree {
		next.Link, next.Size = 0, 0 // the list ends here; a mem-free adapter goes by the count
	}
	flags := uint32(flagAlways)
	if r.Flags&driver.Signaled != 0 {
		flags |= flagCompletion
	}
	if r.Flags&driver.Solicited != 0 {
		flags |= flagSolicited
	}
	next.Flags = mlx.Big32(flags)
	if r.Op == driver.OpSendImmediate || r.Op == driver.OpWriteImmediate {
		next.Immediate = mlx.Big32(r.Immediate)
	}

	size = nextSize + q.writeTarget(wqe[nextSize:], r)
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
	case r.Op == driver.OpSend, r.Op == driver.OpSendImmediate:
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
