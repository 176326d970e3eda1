package mlx4

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

const (
	// prefetchSize is how far beyond the last WQE posted the adapter may read.
	prefetchSize  = 2048
	maxSendStride = 1024
	// maxSlots and maxSegments are beyond any adapter. They keep our arithmetic
	// and the 16-bit indices sound, and leave the exact limits to the kernel.
	maxSlots    = 1 << 16
	maxSegments = 64
)

// A layout is the shapes of a queue pair's rings, and what they hold.
type layout struct {
	send, recv mlx.Shape
	caps       uverbs.QPCaps
}

// newLayout finds the smallest rings that give what is asked for.
func newLayout(kind uverbs.QPType, want uverbs.QPCaps, receives bool) (layout, error) {
	if max(want.MaxSendWR, want.MaxRecvWR) > maxSlots/2 || want.MaxRecvSGE > maxSegments {
		return layout{}, fmt.Errorf("mlx4: %w: queues of %d sends and of %d receives of %d segments",
			driver.ErrInvalid, want.MaxSendWR, want.MaxRecvWR, want.MaxRecvSGE)
	}
	var l layout
	for l.send.Stride = line; ; l.send.Stride *= 2 {
		l.caps.MaxSendSGE, l.caps.MaxInlineData = payloadRoom(kind, l.send.Stride)
		if l.caps.MaxSendSGE >= want.MaxSendSGE && l.caps.MaxInlineData >= want.MaxInlineData {
			break
		}
		if l.send.Stride == maxSendStride {
			return layout{}, fmt.Errorf("mlx4: %w: sends of %d segments or %d inline bytes; the most is %d and %d",
				driver.ErrInvalid, want.MaxSendSGE, want.MaxInlineData, l.caps.MaxSendSGE, l.caps.MaxInlineData)
		}
	}
	l.send.Slots = mlx.PowerOfTwo(want.MaxSendWR + l.spare())
	l.caps.MaxSendWR = l.send.Slots - l.spare()

	if receives {
		l.caps.MaxRecvWR, l.caps.MaxRecvSGE = mlx.PowerOfTwo(want.MaxRecvWR), mlx.PowerOfTwo(want.MaxRecvSGE)
		l.recv = mlx.Shape{Slots: l.caps.MaxRecvWR, Stride: l.caps.MaxRecvSGE * dataSize}
	}
	return l, nil
}

// payloadRoom says what fits behind the longest header that can come with a
// payload of the caller's choice. An atomic fits the smallest stride.
func payloadRoom(kind uverbs.QPType, stride uint32) (segments, inline uint32) {
	start, end := controlSize+remoteSize, min(int(stride), maxWQESize)
	switch kind {
	case uverbs.QPTypeUD:
		start = controlSize + datagramSize
	case uverbs.QPTypeRawPacket:
		start = controlSize
	}
	pieces := mlx.RoundUp(end, line)/line - start/line
	return uint32((end - start) / dataSize), uint32(end - start - pieces*inlineHeaderSize)
}

// spare is how many send slots always stay free: those that the adapter may be
// prefetching, and the one that is being stamped.
func (l layout) spare() uint32 { return prefetchSize/l.send.Stride + 1 }

func (l layout) size() int { return l.send.Size() + l.recv.Size() }

// split puts the ring with the larger stride first, so that both are aligned.
func (l layout) split(memory []byte) (send, recv mlx.Ring) {
	if l.recv.Stride > l.send.Stride {
		return l.send.In(memory[l.recv.Size():]), l.recv.In(memory)
	}
	return l.send.In(memory), l.recv.In(memory[l.send.Size():])
}
