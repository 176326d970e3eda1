package mlx5

import (
	"github.com/rdmaconn/rdmaconn/internal/driver"
	"github.com/rdmaconn/rdmaconn/internal/mlx"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

// controlFlags has an entry for each combination of a request's flags.
var controlFlags = func() (table [8]uint8) {
	for flags := range driver.SendFlags(len(table)) {
		for ours, adapters := range map[driver.SendFlags]uint8{
			driver.Signaled: flagCompletion, driver.Solicited: flagSolicited, driver.Fence: flagFence,
		} {
			if flags&ours != 0 {
				table[flags] |= adapters
			}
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

func (q *qp) PostSend(requests []driver.SendRequest) (int, error) {
	if len(requests) == 1 && len(requests[0].Segments) == 0 && q.send.room() > 0 {
		q.send.post(&requests[0], alone) // the case whose latency counts
		return 1, nil
	}
	count, refusal := admitSends(requests, q.send.room())
	for i := range count {
		switch {
		case count == 1:
			q.send.post(&requests[i], alone)
		case i == count-1:
			q.send.post(&requests[i], last)
		default:
			q.send.post(&requests[i], notLast)
		}
	}
	return count, refusal
}

// admitSends says how many requests can be posted, and why not the next.
func admitSends(requests []driver.SendRequest, room int) (int, error) {
	for i := range requests {
		if i == room {
			return i, driver.ErrQueueFull
		}
		if !mlx.Countable(requests[i].Segments) {
			return i, mlx.ErrSegmentSize
		}
	}
	return len(requests), nil
}

// post writes a WQE and, unless another follows, tells the adapter.
func (s *sendQueue) post(request *driver.SendRequest, place place) {
	s.push(request.ID)
	at := int(s.nextBlock) & (len(s.blocks) - 1)
	first, start := &s.blocks[at], at*blockSize

	size, immediate := controlSize, uint32(0)
	if request.Op != driver.OpSend || s.datagrams {
		size, immediate = s.writeHeaders(first, request)
	}
	if len(request.Inline) > 0 {
		size += writeInline(s.ring.Memory, start+size, request.Inline)
	} else {
		size += writeGather(s.ring.Memory, start+size, request.Segments)
	}
	header := mlx.Big64(uint64(s.nextBlock)<<indexShift | uint64(mlx.OpcodeOf(request.Op))<<opcodeShift |
		s.number | uint64(size)/mlx.Unit)
	*first.control() = controlSegment{header, mlx.Big64(uint64(s.flags|controlFlags[request.Flags%8])<<flagsShift | uint64(immediate))}

	whole := mlx.RoundUp(size, blockSize)
	s.nextBlock += uint16(uint(whole) / blockSize)
	if place == notLast {
		return
	}
	s.record.Publish(uint32(s.nextBlock))
	switch {
	// BlueFlame carries one WQE. The vendor never uses it for a bare control
	// segment, so neither do we.
	case place == last || size == controlSize || size > s.register.bufferSize:
		s.register.ring(header)
	case start+whole <= len(s.ring.Memory):
		s.register.push(s.ring.Memory[start : start+whole])
	default:
		s.pushWrapped(start, whole)
	}
}

// pushWrapped joins the two ends of a WQE, so that they go in one burst.
func (s *sendQueue) pushWrapped(start, size int) {
	var joined [maxRegisterSize / 2]byte
	split := copy(joined[:size], s.ring.Memory[start:])
	copy(joined[split:size], s.ring.Memory)
	s.register.push(joined[:size])
}

// writeHeaders adds what the operation and the transport need beyond a plain send.
// It returns where the payload begins, and the control segment's last word.
func (s *sendQueue) writeHeaders(first *block, request *driver.SendRequest) (end int, immediate uint32) {
	switch request.Op {
	case driver.OpSendImmediate, driver.OpWriteImmediate:
		immediate = request.Immediate
	case driver.OpSendInvalidate:
		immediate = uint32(request.Invalidate)
	}
	if s.datagrams {
		first.putVector(request.To)
		return controlSize + vectorSize, immediate
	}
	remote := uverbs.View[mlx.RemoteSegment](first[controlSize:])
	operands := uverbs.View[mlx.AtomicSegment](first[controlSize+remoteSize:])
	switch request.Op {
	case driver.OpWrite, driver.OpWriteImmediate, driver.OpRead:
		remote.Set(request.Remote)
		return controlSize + remoteSize, immediate
	case driver.OpCompareSwap:
		operands.SwapAdd, operands.Compare = mlx.Big64(request.Swap), mlx.Big64(request.Compare)
	case driver.OpFetchAdd:
		operands.SwapAdd = mlx.Big64(request.Add)
	default:
		return controlSize, immediate
	}
	remote.Set(request.Remote)
	return controlSize + remoteSize + atomicSize, 0
}

// writeInline and writeGather put a payload at an offset, which may be the ring's
// end, and return its size.
func writeInline(ring []byte, offset int, data []byte) (size int) {
	rest := ring[offset&(len(ring)-1):]
	*uverbs.View[mlx.BE32](rest) = mlx.Big32(mlx.InlineBit | uint32(len(data)))
	if copied := copy(rest[mlx.InlineHeaderSize:], data); copied < len(data) {
		copy(ring, data[copied:])
	}
	return mlx.RoundUp(mlx.InlineHeaderSize+len(data), mlx.Unit)
}

// writeGather leaves out empty segments, whose count would mean 2 GiB.
func writeGather(ring []byte, offset int, segments []driver.Segment) (size int) {
	for _, segment := range segments {
		if segment.Length > 0 {
			uverbs.View[mlx.DataSegment](ring[(offset+size)&(len(ring)-1):]).Set(segment)
			size += mlx.Unit
		}
	}
	return size
}
