package mlx5

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// maxSlots keeps a full ring apart from an empty one in a 16-bit counter.
const maxSlots = 1 << 15

// limits are the adapter's, or ours where those are lower.
type limits struct {
	sendWQE, recvWQE                uint32 // bytes
	sendBlocks, recvSlots, srqSlots uint32
}

func limitsOf(context contextResponse) limits {
	return limits{
		sendWQE: min(uint32(context.MaxSendWQE), maxWQESize), recvWQE: uint32(context.MaxRecvWQE),
		sendBlocks: min(context.MaxSendBlocks, maxSlots), recvSlots: min(context.MaxReceives, maxSlots),
		srqSlots: min(context.MaxSRQSlots, maxSlots),
	}
}

// longestHeaders is, for each type of queue pair that we offer, the most that
// comes before a payload.
var longestHeaders = map[uverbs.QPType]uint32{
	uverbs.QPTypeRC: controlSize + remoteSize + atomicSize,
	uverbs.QPTypeUC: controlSize + remoteSize,
	uverbs.QPTypeUD: controlSize + vectorSize,
}

// A layout is the shapes of a queue pair's rings, and what they hold.
type layout struct {
	send, recv mlx.Shape
	caps       uverbs.QPCaps
}

// layOut finds the smallest rings that give what is asked for.
func (l limits) layOut(kind uverbs.QPType, want uverbs.QPCaps) (rings layout, err error) {
	headers, offered := longestHeaders[kind]
	if !offered {
		return rings, fmt.Errorf("mlx5: %w: XRC and raw packet queue pairs", driver.ErrNotOffered)
	}
	if err := rings.sizeSends(l, headers, want); err != nil || want.MaxRecvWR == 0 {
		return rings, err
	}
	return rings, rings.sizeReceives(l, want)
}

// sizeSends makes room for a queue full of the largest WQEs, so that posting only
// has to count requests.
func (l *layout) sizeSends(most limits, headers uint32, want uverbs.QPCaps) error {
	room := max(most.sendWQE, headers+mlx.Unit) - headers
	if want.MaxSendSGE > room/mlx.Unit || want.MaxInlineData > room-mlx.InlineHeaderSize {
		return fmt.Errorf("mlx5: %w: sends of %d segments or %d inline bytes; the most is %d and %d",
			driver.ErrInvalid, want.MaxSendSGE, want.MaxInlineData, room/mlx.Unit, room-mlx.InlineHeaderSize)
	}
	size := mlx.RoundUp(headers+max(want.MaxSendSGE*mlx.Unit, mlx.InlineHeaderSize+want.MaxInlineData), blockSize)
	blocks := size / blockSize
	if want.MaxSendWR > most.sendBlocks/blocks {
		return fmt.Errorf("mlx5: %w: a queue of %d sends of %d bytes each; the most is %d",
			driver.ErrInvalid, want.MaxSendWR, size, most.sendBlocks/blocks)
	}
	l.send = mlx.Shape{Slots: mlx.PowerOfTwo(max(want.MaxSendWR, 1) * blocks), Stride: blockSize}
	l.caps.MaxSendWR, l.caps.MaxSendSGE = l.send.Slots/blocks, want.MaxSendSGE
	l.caps.MaxInlineData = min(size-headers, room) - mlx.InlineHeaderSize
	return nil
}

func (l *layout) sizeReceives(most limits, want uverbs.QPCaps) error {
	if want.MaxRecvWR > most.recvSlots || want.MaxRecvSGE > most.recvWQE/mlx.Unit {
		return fmt.Errorf("mlx5: %w: a queue of %d receives of %d segments; the most is %d and %d",
			driver.ErrInvalid, want.MaxRecvWR, want.MaxRecvSGE, most.recvSlots, most.recvWQE/mlx.Unit)
	}
	// The send ring comes next, and must begin on a block.
	stride := mlx.PowerOfTwo(want.MaxRecvSGE) * mlx.Unit
	l.recv = mlx.Shape{Slots: mlx.PowerOfTwo(max(want.MaxRecvWR, blockSize/stride)), Stride: stride}
	l.caps.MaxRecvWR, l.caps.MaxRecvSGE = l.recv.Slots, stride/mlx.Unit
	return nil
}
