package mlx4

import (
	"structs"

	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A work queue entry (WQE) is a run of segments, each a whole number of units.
// The layouts are those of <infiniband/mlx4dv.h>, and several are in package mlx.
//
//	send, raw packet   control                   payload
//	write, read        control  remote           payload
//	atomic             control  remote  atomic   one data segment
//	datagram           control  datagram         payload
//	receive                                      data segments
//	shared receive     link                      data segments
//
// A payload is data segments, or inline bytes in pieces.
const (
	unit = mlx.Unit
	// The adapter fetches a send ring in lines, ahead of what has been posted.
	line = 64
	// maxWQESize is all that a control segment can count.
	maxWQESize = unitsMask * unit

	controlSize      = unit
	remoteSize       = unit
	atomicSize       = unit
	datagramSize     = 3 * unit
	dataSize         = unit
	linkSize         = unit
	inlineHeaderSize = mlx.InlineHeaderSize
)

// A wqeLine is one line of a send ring. All headers fit a WQE's first.
type wqeLine [line]byte

func (l *wqeLine) control() *controlSegment { return uverbs.View[controlSegment](l[:]) }

// word is the 32 bits at an offset.
func (l *wqeLine) word(offset uint) *mlx.BE32 { return uverbs.View[mlx.BE32](l[offset:]) }

type controlSegment struct {
	_ structs.HostLayout
	// OwnerOpcode has the lap's parity in bit 31, and the opcode in its low byte.
	// Between them BlueFlame wants the WQE's index.
	OwnerOpcode mlx.BE32
	// QP is read only from a BlueFlame copy, which has no ring to say whose it is.
	QP        [3]byte `c:"reserved"`
	FenceSize uint8
	// Flags has, above its low byte, XRC's remote SRQ.
	Flags     mlx.BE32 `c:"srcrb_flags"`
	Immediate mlx.BE32 `c:"imm"`
}

const (
	ownerBit = 1 << 31

	// In FenceSize.
	fenceBit  = 1 << 6
	unitsMask = fenceBit - 1

	// In Flags.
	flagSolicited  = 1 << 1
	flagNoICRC     = flagSolicited // what the bit means for a raw packet
	flagCompletion = 3 << 2
)

// A datagramSegment is an address vector, and the receiver behind it.
type datagramSegment struct {
	_          structs.HostLayout
	PortPD     mlx.BE32 `c:"av.port_pd"`
	_          uint8
	GlobalBits uint8    `c:"av.g_slid"` // whether there is a GRH, and the source path bits
	LID        mlx.BE16 `c:"av.dlid"`
	_          uint8
	GIDIndex   uint8    `c:"av.gid_index"`
	StaticRate uint8    `c:"av.stat_rate"`
	HopLimit   uint8    `c:"av.hop_limit"`
	Flow       mlx.BE32 `c:"av.sl_tclass_flowlabel"`
	GID        [16]byte `c:"av.dgid"`
	QP         mlx.BE32 `c:"dqpn"`
	QKey       mlx.BE32 `c:"qkey"`
	VLAN       mlx.BE16
	MAC        [6]byte
}

// stamp in the first word of a line tells the adapter that it has fetched the line
// too early. No segment begins so.
const stamp = 0xffffffff
