package mlx4

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// maxReadSegments is what fits the 512 bytes that a read's WQE may have.
const maxReadSegments = (512 - controlSize - remoteSize) / dataSize

// controlFlags has an entry for each combination of a request's flags.
var controlFlags = func() (table [8]uint32) {
	for flags := range driver.SendFlags(len(table)) {
		if flags&driver.Signaled != 0 {
			table[flags] |= flagCompletion
		}
		if flags&driver.Solicited != 0 {
			table[flags] |= flagSolicited
		}
	}
	return table
}()

// A place is where a request stands in its chain. The last tells the adapter.
type place uint8

const (
	notLast place = iota
	last
	alone
)

// PostSend deals itself with the request whose latency counts, a lone inline send.
// That is post, less all that such a request rules out.
func (q *qp) PostSend(requests []driver.SendRequest) (int, error) {
	if len(requests) != 1 {
		return q.postChain(requests)
	}
	request, sq := &requests[0], &q.send
	if request.Op != driver.OpSend || request.Flags&driver.Fence != 0 || len(request.Inline) == 0 ||
		q.kind != uverbs.QPTypeRC || sq.Room() == 0 {
		return q.postChain(requests)
	}
	index := sq.Head
	sq.Push(request.ID)
	at := sq.firstLine(index)
	control := sq.lines[at].control()
	control.Flags, control.Immediate = mlx.Big32(sq.flags|controlFlags[request.Flags%8]), 0
	owner := sq.owner(index, mlx.OpSend)
	size := writeInline(sq.lines, at, controlSize, request.Inline)
	control.FenceSize = uint8(size / unit)
	if blueFlame := &q.device.blueFlame; blueFlame.acquire(size) {
		control.publishWhole(owner, index, sq.number)
		blueFlame.send(sq.whole(at, size))
		blueFlame.release()
	} else {
		control.OwnerOpcode.Publish(owner)
		q.device.doorbells.Store32(sendDoorbell, uint32(sq.doorbell))
	}
	sq.stamp(sq.firstLine(index + sq.spare))
	return 1, nil
}

func (q *qp) postChain(requests []driver.SendRequest) (int, error) {
	count, refusal := q.admitSends(requests)
	for i := range count {
		switch {
		case count == 1:
			q.post(&requests[i], alone)
		case i == count-1:
			q.post(&requests[i], last)
		default:
			q.post(&requests[i], notLast)
		}
	}
	return count, refusal
}

// admitSends says how many requests can be posted, and why not the next.
func (q *qp) admitSends(requests []driver.SendRequest) (int, error) {
	room := q.send.Room()
	for i := range requests {
		if i == room {
			return i, driver.ErrQueueFull
		}
		segments := requests[i].Segments
		if len(segments) > maxReadSegments && requests[i].Op == driver.OpRead {
			return i, fmt.Errorf("mlx4: %w: a read into %d segments; the most is %d", driver.ErrInvalid, len(segments), maxReadSegments)
		}
		if !mlx.Countable(segments) {
			return i, mlx.ErrSegmentSize
		}
	}
	return len(requests), nil
}

// post writes a WQE, hands it over, and stamps the slot that it brings near.
func (q *qp) post(request *driver.SendRequest, place place) {
	sq := &q.send
	index := sq.Head
	sq.Push(request.ID)

	at := sq.firstLine(index)
	first := &sq.lines[at]
	control := first.control()
	control.Flags, control.Immediate = mlx.Big32(sq.flags|controlFlags[request.Flags%8]), 0
	size := uint(controlSize)
	if request.Op != driver.OpSend || q.kind != uverbs.QPTypeRC {
		size = q.writeHeaders(first, request)
	}
	if len(request.Inline) > 0 {
		size = writeInline(sq.lines, at, size, request.Inline)
	} else {
		size += writeGather(sq.Slot(index)[size:], request.Segments)
	}
	control.FenceSize = uint8(size / unit)
	if request.Flags&driver.Fence != 0 {
		control.FenceSize |= fenceBit
	}

	owner := sq.owner(index, mlx.OpcodeOf(request.Op))
	if blueFlame := &q.device.blueFlame; place == alone && fetchesNothing(request) && blueFlame.acquire(size) {
		control.publishWhole(owner, index, sq.number)
		blueFlame.send(sq.whole(at, size))
		blueFlame.release()
	} else {
		control.OwnerOpcode.Publish(owner)
		if place != notLast {
			q.device.doorbells.Store32(sendDoorbell, uint32(sq.doorbell))
		}
	}
	// This can wait for the doorbell: the slot comes within reach only with the
	// next WQE, whose owner bit is published after it.
	sq.stamp(sq.firstLine(index + sq.spare))
}

// publishWhole adds what the adapter needs to place a copy that comes by BlueFlame.
func (c *controlSegment) publishWhole(owner, index uint32, number [3]byte) {
	c.QP = number
	c.OwnerOpcode.Publish(owner | (index&0xffff)<<8)
}

// fetchesNothing says that the WQE is all that the adapter needs to begin. Only
// then does BlueFlame save a trip to memory.
func fetchesNothing(request *driver.SendRequest) bool {
	return len(request.Inline) > 0 || request.Op == driver.OpRead ||
		len(request.Segments) == 0 && (request.Op == driver.OpWrite || request.Op == driver.OpWriteImmediate)
}

// writeHeaders adds what the operation and the transport need beyond a plain
// send, and returns where the payload begins.
func (q *qp) writeHeaders(first *wqeLine, request *driver.SendRequest) (end uint) {
	control := first.control()
	end = controlSize
	switch request.Op {
	case driver.OpSendImmediate:
		control.Immediate = mlx.Big32(request.Immediate)
	case driver.OpSendInvalidate:
		control.Immediate = mlx.Big32(uint32(request.Invalidate))
	case driver.OpWriteImmediate:
		control.Immediate = mlx.Big32(request.Immediate)
		end = first.putRemote(request.Remote)
	case driver.OpWrite, driver.OpRead:
		end = first.putRemote(request.Remote)
	case driver.OpCompareSwap, driver.OpFetchAdd:
		end = first.putAtomic(request)
	}

	switch q.kind {
	case uverbs.QPTypeUD:
		end = first.putDatagram(request.To)
	case uverbs.QPTypeXRCSend:
		control.Flags |= mlx.Big32(uint32(request.RemoteSRQ) << 8)
	case uverbs.QPTypeRawPacket:
		if q.ethernet {
			high, low := loopbackMAC(request)
			control.Flags |= mlx.Big32(uint32(high) << 16)
			control.Immediate = mlx.Big32(low)
		}
	}
	return end
}

func (l *wqeLine) putRemote(remote driver.Remote) (end uint) {
	uverbs.View[mlx.RemoteSegment](l[controlSize:]).Set(remote)
	return controlSize + remoteSize
}

func (l *wqeLine) putAtomic(request *driver.SendRequest) (end uint) {
	end = l.putRemote(request.Remote)
	uverbs.View[mlx.AtomicSegment](l[end:]).Set(request)
	return end + atomicSize
}
