package mlx4

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// How many inline bytes fit a line: behind the headers of a send, behind those of
// a write, and behind none.
const (
	sendPiece  = wholePiece - controlSize
	writePiece = sendPiece - remoteSize
	wholePiece = line - inlineHeaderSize
)

// writeInline splits data into a piece for each line. It begins behind the headers
// of the WQE at a line of the ring, and returns that WQE's size. Moves that
// overlap a little copy a piece for less than a call would cost.
func writeInline(lines []wqeLine, at int, headers uint, data []byte) (size uint) {
	first, start := at, headers
	switch l := &lines[at]; {
	case start == controlSize && len(data) > sendPiece:
		moveUnit(l[20:], data)
		moveUnit(l[32:], data[12:28])
		moveUnit(l[48:], data[28:44])
		l.word(controlSize).Publish(mlx.InlineBit | sendPiece)
		at, start, data = at+1, 0, data[sendPiece:]
	case start == controlSize+remoteSize && len(data) > writePiece:
		moveUnit(l[36:], data)
		moveUnit(l[48:], data[12:28])
		l.word(controlSize + remoteSize).Publish(mlx.InlineBit | writePiece)
		at, start, data = at+1, 0, data[writePiece:]
	case start == line: // a datagram's headers
		at, start = at+1, 0
	}
	for ; len(data) > wholePiece; at, data = at+1, data[wholePiece:] {
		l := &lines[at]
		moveUnit(l[4:], data)
		moveUnit(l[16:], data[12:28])
		moveUnit(l[32:], data[28:44])
		moveUnit(l[48:], data[44:60])
		l.word(0).Publish(mlx.InlineBit | wholePiece)
	}
	start &= line - unit // changes nothing, but spares bounds checks
	l, count := &lines[at], len(data)
	size = mlx.RoundUp(uint(at-first)*line+start+inlineHeaderSize+uint(count), unit)
	if to := l[start+inlineHeaderSize:][:count]; unit <= count && count <= 2*unit {
		moveUnit(to, data)
		moveUnit(to[count-unit:], data[count-unit:])
	} else {
		copy(to, data)
	}
	l.word(start).Publish(mlx.InlineBit | uint32(count))
	return size
}

func moveUnit(to, from []byte) { *(*[unit]byte)(to) = [unit]byte(from) }

// writeGather goes backwards, so that the count at the start of a line is stored
// after all the segments in that line.
func writeGather(to []byte, segments []driver.Segment) (size uint) {
	for i := len(segments) - 1; i >= 0; i-- {
		segment, entry := segments[i], uverbs.View[mlx.DataSegment](to[i*dataSize:])
		entry.Key, entry.Address = mlx.Big32(uint32(segment.Key)), mlx.Big64(segment.Address)
		count := segment.Length
		if count == 0 {
			count = mlx.InlineBit // an empty inline piece is the only way to say nothing
		}
		entry.ByteCount.Publish(count)
	}
	return uint(len(segments)) * dataSize
}
