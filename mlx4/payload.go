package mlx4

import (
	"github.com/rdmaconn/rdmaconn/internal/driver"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

// writeInline splits data into a piece for each line. It begins behind the headers
// of the WQE at a line of the ring, and returns that WQE's size.
func writeInline(lines []wqeLine, at int, headers uint, data []byte) (size uint) {
	size = headers + uint(len(data))
	at += int(headers / line)
	for start := headers & (line - unit); ; at, start = at+1, 0 {
		current, room := &lines[at], line-inlineHeaderSize-start
		size += inlineHeaderSize
		if uint(len(data)) <= room {
			copy(current[start+inlineHeaderSize:], data)
			current.word(start).publish(inlineBit | uint32(len(data)))
			return roundUp(size, unit)
		}
		// A piece that fills its line has one of three sizes. Moves that overlap a
		// little copy it for less than a call would cost.
		switch start {
		case 0:
			moveUnit(current[4:], data)
			moveUnit(current[16:], data[12:28])
			moveUnit(current[32:], data[28:44])
			moveUnit(current[48:], data[44:60])
		case controlSize:
			moveUnit(current[20:], data)
			moveUnit(current[32:], data[12:28])
			moveUnit(current[48:], data[28:44])
		case controlSize + remoteSize:
			moveUnit(current[36:], data)
			moveUnit(current[48:], data[12:28])
		}
		current.word(start).publish(inlineBit | uint32(room))
		data = data[room:]
	}
}

func moveUnit(to, from []byte) { *(*[unit]byte)(to) = [unit]byte(from) }

// writeGather goes backwards, so that the count at the start of a line is stored
// after all the segments in that line.
func writeGather(to []byte, segments []driver.Segment) (size uint) {
	for i := len(segments) - 1; i >= 0; i-- {
		segment, entry := segments[i], uverbs.View[dataSegment](to[i*dataSize:])
		entry.Key, entry.Address = big32(uint32(segment.Key)), big64(segment.Address)
		count := segment.Length
		if count == 0 {
			count = inlineBit // an empty inline piece is the only way to say nothing
		}
		entry.ByteCount.publish(count)
	}
	return uint(len(segments)) * dataSize
}
