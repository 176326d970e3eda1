package mlx5

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// PostSend deals itself with the request whose latency counts: a lone inline send
// that does not wrap. That is postChain, less all that such a request rules out.
func (q *qp) PostSend(requests []driver.SendRequest) (int, error) {
	s := &q.send
	if len(requests) != 1 {
		return s.postChain(requests)
	}
	const headers = controlSize + mlx.InlineHeaderSize
	request, wqe := &requests[0], s.ring.Memory[s.offset():]
	size := mlx.RoundUp(headers+uint(len(request.Inline)), mlx.Unit)
	whole := mlx.RoundUp(size, blockSize)
	op, immediate := mlx.OpSend, uint32(0)
	if request.Op == driver.OpSendImmediate { // as a stream's are
		op, immediate = mlx.OpcodeOf(driver.OpSendImmediate), request.Immediate
	} else if request.Op != driver.OpSend {
		return s.postChain(requests)
	}
	if len(request.Inline) == 0 || s.datagrams || whole > uint(len(wqe)) || s.room() == 0 {
		return s.postChain(requests)
	}
	wqe = wqe[:whole]
	first := (*block)(wqe)
	*first.control() = s.control(op, size, request.Flags, immediate)
	*uverbs.View[mlx.BE32](first[controlSize:]) = mlx.Big32(mlx.InlineBit | uint32(len(request.Inline)))
	s.push(request.ID, size)
	copy(wqe[headers:], request.Inline)
	s.record.Publish(uint32(s.nextBlock))
	s.register.announce(wqe)
	return 1, nil
}

func (s *sendQueue) postChain(requests []driver.SendRequest) (int, error) {
	count, refusal := admitSends(requests, s.room())
	if count == 0 {
		return 0, refusal
	}
	var start, size uint
	for i := range count {
		start = s.offset()
		size = s.write(&requests[i])
	}
	s.record.Publish(uint32(s.nextBlock))
	last, whole := s.ring.Memory[start:], mlx.RoundUp(size, blockSize)
	switch {
	// BlueFlame carries one WQE. The vendor never uses it for a bare control
	// segment, so neither do we.
	case count > 1 || size == controlSize || whole > maxBufferSize:
		s.register.announce(last[:doorbellSize])
	case whole <= uint(len(last)):
		s.register.announce(last[:whole])
	default: // the two ends go in one burst
		var joined [maxBufferSize]byte
		copy(joined[copy(joined[:], last):whole], s.ring.Memory)
		s.register.announce(joined[:whole])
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

// write adds a WQE to the ring, and returns its size.
func (s *sendQueue) write(request *driver.SendRequest) (size uint) {
	ring, start := s.ring.Memory, s.offset()
	first := (*block)(ring[start:])
	size, immediate := s.writeHeaders(first, request)
	if len(request.Inline) > 0 {
		size += writeInline(ring, start+size, request.Inline)
	} else {
		size += writeGather(ring, start+size, request.Segments)
	}
	*first.control() = s.control(mlx.OpcodeOf(request.Op), size, request.Flags, immediate)
	s.push(request.ID, size)
	return size
}

// control is for the WQE at nextBlock.
func (s *sendQueue) control(op mlx.Opcode, size uint, flags driver.SendFlags, immediate uint32) controlSegment {
	return controlSegment{
		Header:  mlx.Big64(uint64(s.nextBlock)<<indexShift | uint64(op)<<opcodeShift | s.number | uint64(size/mlx.Unit)),
		Options: mlx.Big64(uint64(s.flags[flags%8])<<flagsShift | uint64(immediate)),
	}
}

// writeHeaders adds what the operation and the transport need beyond a plain send.
// It returns where the payload begins, and the control segment's last word.
func (s *sendQueue) writeHeaders(first *block, request *driver.SendRequest) (end uint, immediate uint32) {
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
func writeInline(ring []byte, offset uint, data []byte) (size uint) {
	rest := ring[offset&uint(len(ring)-1):]
	*uverbs.View[mlx.BE32](rest) = mlx.Big32(mlx.InlineBit | uint32(len(data)))
	if copied := copy(rest[mlx.InlineHeaderSize:], data); copied < len(data) {
		copy(ring, data[copied:])
	}
	return mlx.RoundUp(mlx.InlineHeaderSize+uint(len(data)), mlx.Unit)
}

// writeGather leaves out empty segments, whose count would mean 2 GiB.
func writeGather(ring []byte, offset uint, segments []driver.Segment) (size uint) {
	for _, segment := range segments {
		if segment.Length > 0 {
			uverbs.View[mlx.DataSegment](ring[(offset+size)&uint(len(ring)-1):]).Set(segment)
			size += mlx.Unit
		}
	}
	return size
}
