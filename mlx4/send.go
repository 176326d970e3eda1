package mlx4

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/driver"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

// The adapter does not wait to be told about a WQE. While it is busy with a ring
// it reads ahead, a line at a time and in any order, and runs whatever looks
// valid. So the first word of each line says whether the line is ready, and is
// stored after the rest of it:
//
//   - in a WQE's first line that is the owner bit, which flips with every lap;
//   - in the others it is a byte count. Until then it holds a stamp, which we put
//     there before the slot comes within the adapter's reach.

// maxReadSegments is what fits the 512 bytes that a read's WQE may have.
const maxReadSegments = (512 - controlSize - remoteSize) / dataSize

var opcodes = [...]opcode{
	driver.OpWrite:          opWrite,
	driver.OpWriteImmediate: opWriteImmediate,
	driver.OpSend:           opSend,
	driver.OpSendImmediate:  opSendImmediate,
	driver.OpRead:           opRead,
	driver.OpCompareSwap:    opCompareSwap,
	driver.OpFetchAdd:       opFetchAdd,
	driver.OpSendInvalidate: opSendInvalidate,
}

func (q *qp) PostSend(requests []driver.SendRequest) (int, error) {
	count, refusal := q.admitSends(requests)
	for i := range count {
		request, index := &requests[i], q.send.head
		q.send.push(request.ID)

		slot := q.send.slot(index)
		control, size := q.writeWQE(slot, request)
		owner := uint32(opcodes[request.Op])
		if q.send.oddLap(index) {
			owner |= ownerBit
		}
		if blueFlame := &q.device.blueFlame; count == 1 && fetchesNothing(request) && blueFlame.acquire(size) {
			control.QP = [3]byte{byte(q.number >> 16), byte(q.number >> 8), byte(q.number)}
			control.OwnerOpcode.publish(owner | (index&0xffff)<<8)
			blueFlame.send(slot, size)
		} else {
			control.OwnerOpcode.publish(owner)
			if i == count-1 {
				q.device.doorbells.Store32(sendDoorbell, uint32(big32(uint32(q.number)<<8)))
			}
		}
		// This can wait for the doorbell: the slot comes within reach only with the
		// next WQE, whose owner bit is published after it.
		stampLines(q.send.slot(index + q.spare))
	}
	return count, refusal
}

// admitSends says how many requests can be posted, and why not the next.
func (q *qp) admitSends(requests []driver.SendRequest) (int, error) {
	room := q.send.room()
	for i := range requests {
		if i == room {
			return i, driver.ErrQueueFull
		}
		segments := requests[i].Segments
		if len(segments) > maxReadSegments && requests[i].Op == driver.OpRead {
			return i, fmt.Errorf("mlx4: %w: a read into %d segments; the most is %d", driver.ErrInvalid, len(segments), maxReadSegments)
		}
		if !countable(segments) {
			return i, errSegmentSize
		}
	}
	return len(requests), nil
}

// fetchesNothing says that the WQE is all that the adapter needs to begin. Only
// then does BlueFlame save a trip to memory.
func fetchesNothing(request *driver.SendRequest) bool {
	switch request.Op {
	case driver.OpRead:
		return true
	case driver.OpWrite, driver.OpWriteImmediate:
		return len(request.Segments) == 0
	}
	return len(request.Inline) > 0
}

// writeWQE writes all but the owner word, and says how many bytes that took.
func (q *qp) writeWQE(slot []byte, request *driver.SendRequest) (control *controlSegment, size int) {
	flags, immediate := q.sendFlags, uint32(0)
	if request.Flags&driver.Signaled != 0 {
		flags |= flagCompletion
	}
	if request.Flags&driver.Solicited != 0 {
		flags |= flagSolicited
	}

	size = controlSize
	switch request.Op {
	case driver.OpSendImmediate:
		immediate = request.Immediate
	case driver.OpSendInvalidate:
		immediate = uint32(request.Invalidate)
	case driver.OpWriteImmediate:
		immediate = request.Immediate
		size += writeRemote(slot[size:], request.Remote)
	case driver.OpWrite, driver.OpRead:
		size += writeRemote(slot[size:], request.Remote)
	case driver.OpCompareSwap:
		size += writeRemote(slot[size:], request.Remote)
		size += writeAtomic(slot[size:], request.Swap, request.Compare)
	case driver.OpFetchAdd:
		size += writeRemote(slot[size:], request.Remote)
		size += writeAtomic(slot[size:], request.Add, 0)
	}

	switch q.kind {
	case uverbs.QPTypeUD:
		size += writeDatagram(slot[size:], request.To)
	case uverbs.QPTypeXRCSend:
		flags |= uint32(request.RemoteSRQ) << 8
	case uverbs.QPTypeRawPacket:
		if q.ethernet {
			high, low := loopbackMAC(request)
			flags, immediate = flags|uint32(high)<<16, low
		}
	}

	if len(request.Inline) > 0 {
		size = writeInline(slot, size, request.Inline)
	} else {
		size += writeGather(slot[size:], request.Segments)
	}

	control = uverbs.View[controlSegment](slot)
	control.Flags, control.Immediate = big32(flags), big32(immediate)
	control.FenceSize = uint8(size / unit)
	if request.Flags&driver.Fence != 0 {
		control.FenceSize |= fenceBit
	}
	return control, size
}

func writeRemote(to []byte, remote driver.Remote) int {
	*uverbs.View[remoteSegment](to) = remoteSegment{Address: big64(remote.Address), Key: big32(uint32(remote.Key))}
	return remoteSize
}

func writeAtomic(to []byte, swapAdd, compare uint64) int {
	*uverbs.View[atomicSegment](to) = atomicSegment{SwapAdd: big64(swapAdd), Compare: big64(compare)}
	return atomicSize
}

// writeInline splits data into a piece for each line, from an offset in the slot
// on, and returns where the WQE ends.
func writeInline(slot []byte, offset int, data []byte) int {
	for len(data) > 0 {
		piece := slot[offset:roundUp(offset+1, line)]
		length := copy(piece[inlineHeaderSize:], data)
		uverbs.View[be32](piece).publish(inlineBit | uint32(length))
		offset, data = offset+inlineHeaderSize+length, data[length:]
	}
	return roundUp(offset, unit)
}

// writeGather goes backwards, so that the count at the start of a line is stored
// after all the segments in that line.
func writeGather(to []byte, segments []driver.Segment) int {
	for i := len(segments) - 1; i >= 0; i-- {
		segment, entry := segments[i], uverbs.View[dataSegment](to[i*dataSize:])
		entry.Key, entry.Address = big32(uint32(segment.Key)), big64(segment.Address)
		count := segment.Length
		if count == 0 {
			count = inlineBit // an empty inline piece is the only way to say nothing
		}
		entry.ByteCount.publish(count)
	}
	return len(segments) * dataSize
}

// stampLines takes back the lines that a slot's last WQE used. The others still
// have their stamps.
func stampLines(slot []byte) {
	used := int(uverbs.View[controlSegment](slot).FenceSize&unitsMask) * unit
	for offset := line; offset < min(used, len(slot)); offset += line {
		*uverbs.View[be32](slot[offset:]) = stamp
	}
}

// initSendRing makes each slot look left over from an odd lap, on which it was
// full. The command that follows is the barrier.
func (q *qp) initSendRing() {
	for index := range q.send.slots {
		slot := q.send.slot(index)
		control := uverbs.View[controlSegment](slot)
		control.OwnerOpcode, control.FenceSize = big32(ownerBit), uint8(min(len(slot), maxWQESize)/unit)
		stampLines(slot)
	}
}
