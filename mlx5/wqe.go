package mlx5

import (
	"structs"

	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A work queue entry (WQE) is a run of segments, each a whole number of units.
// The layouts are those of <infiniband/mlx5dv.h>, and most are in package mlx.
//
//	send          control                   payload
//	write, read   control  remote           payload
//	atomic        control  remote  atomic   one data segment
//	datagram      control  address vector   payload
//
// A payload is data segments, or a count and that many inline bytes.
//
// A send ring is made of blocks. A WQE begins at the start of one, takes as many
// as it needs, and may go on from the ring's end to its start.
const (
	blockSize = 64
	// maxWQESize is all that a control segment can count.
	maxWQESize = 63 * mlx.Unit

	controlSize = mlx.Unit
	remoteSize  = mlx.Unit
	atomicSize  = mlx.Unit
	vectorSize  = 3 * mlx.Unit
)

// A block is 64 bytes of a send ring. All headers fit a WQE's first.
type block [blockSize]byte

func (b *block) control() *controlSegment { return uverbs.View[controlSegment](b[:]) }

// A controlSegment is written as two words, since BlueFlame reads it back at once.
type controlSegment struct {
	// Header is also the doorbell. From the top: 8 unused bits, 16 for the index of
	// the WQE's first block, 8 for the opcode, 24 for the queue pair's number, and
	// 8 for the size in units.
	Header mlx.BE64
	// Options has 24 unused bits, 8 for flags, and 32 for the immediate data or
	// the key to invalidate.
	Options mlx.BE64
}

// Where the fields of a control segment begin in their words.
const (
	indexShift, opcodeShift, qpShift = 40, 32, 8
	flagsShift                       = 32
)

// The flags of a control segment.
const (
	flagSolicited  = 1 << 1
	flagCompletion = 2 << 2
	flagFence      = 4 << 5
)

// An addressVector is a datagram's path and receiver.
type addressVector struct {
	_    structs.HostLayout
	QKey mlx.BE32 `c:"key.qkey.qkey"`
	_    uint32
	QP   mlx.BE32 `c:"dqp_dct"`
	// RateLevel has the static rate in its high half, and the service level.
	RateLevel uint8 `c:"stat_rate_sl"`
	PathBits  uint8 `c:"fl_mlid"`
	// LID is, for RoCE v2, the UDP source port.
	LID          mlx.BE16 `c:"rlid"`
	_            uint32
	MAC          [6]byte `c:"rmac"`
	TrafficClass uint8   `c:"tclass"`
	HopLimit     uint8
	// Global has the GRH flag, the index of our GID and the flow label.
	Global mlx.BE32 `c:"grh_gid_fl"`
	GID    [16]byte `c:"rgid"`
}

// longVector in QP says that the vector goes on beyond its first unit.
const longVector = 1 << 31
