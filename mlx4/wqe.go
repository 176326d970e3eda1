package mlx4

import (
	"structs"

	"github.com/rdmaconn/rdmaconn/internal/uverbs"
)

// A work queue entry (WQE) is a run of segments, each a whole number of units.
// The layouts are those of <infiniband/mlx4dv.h>.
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
	unit = 16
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
	inlineHeaderSize = 4
)

// A wqeLine is one line of a send ring. All headers fit a WQE's first.
type wqeLine [line]byte

func (l *wqeLine) control() *controlSegment { return uverbs.View[controlSegment](l[:]) }

// word is the 32 bits at an offset.
func (l *wqeLine) word(offset uint) *be32 { return uverbs.View[be32](l[offset:]) }

// An opcode says what a send WQE does. Its CQE repeats it.
type opcode uint8

const (
	opSendInvalidate  opcode = 0x01
	opWrite           opcode = 0x08
	opWriteImmediate  opcode = 0x09
	opSend            opcode = 0x0a
	opSendImmediate   opcode = 0x0b
	opRead            opcode = 0x10
	opCompareSwap     opcode = 0x11
	opFetchAdd        opcode = 0x12
	opBindWindow      opcode = 0x18
	opLocalInvalidate opcode = 0x1b
)

type controlSegment struct {
	_ structs.HostLayout
	// OwnerOpcode has the lap's parity in bit 31, and the opcode in its low byte.
	// Between them BlueFlame wants the WQE's index.
	OwnerOpcode be32
	// QP is read only from a BlueFlame copy, which has no ring to say whose it is.
	QP        [3]byte `c:"reserved"`
	FenceSize uint8
	// Flags has, above its low byte, XRC's remote SRQ.
	Flags     be32 `c:"srcrb_flags"`
	Immediate be32 `c:"imm"`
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

type remoteSegment struct {
	_       structs.HostLayout
	Address be64 `c:"raddr"`
	Key     be32 `c:"rkey"`
	_       uint32
}

type atomicSegment struct {
	_       structs.HostLayout
	SwapAdd be64
	Compare be64
}

// A datagramSegment is an address vector, and the receiver behind it.
type datagramSegment struct {
	_          structs.HostLayout
	PortPD     be32 `c:"av.port_pd"`
	_          uint8
	GlobalBits uint8 `c:"av.g_slid"` // whether there is a GRH, and the source path bits
	LID        be16  `c:"av.dlid"`
	_          uint8
	GIDIndex   uint8    `c:"av.gid_index"`
	StaticRate uint8    `c:"av.stat_rate"`
	HopLimit   uint8    `c:"av.hop_limit"`
	Flow       be32     `c:"av.sl_tclass_flowlabel"`
	GID        [16]byte `c:"av.dgid"`
	QP         be32     `c:"dqpn"`
	QKey       be32     `c:"qkey"`
	VLAN       be16
	MAC        [6]byte
}

// A dataSegment is a range of registered memory. The adapter takes a ByteCount
// of 0 for 2 GiB, and one with inlineBit for the header of an inline piece.
type dataSegment struct {
	_         structs.HostLayout
	ByteCount be32
	Key       be32 `c:"lkey"`
	Address   be64 `c:"addr"`
}

const (
	inlineBit = 1 << 31
	// endKey in a data segment ends a receive's list.
	endKey = 0x100
	// stamp in the first word of a line tells the adapter that it has fetched the
	// line too early. No segment begins so.
	stamp = 0xffffffff
)

// A linkSegment names the slot of an SRQ that the adapter takes after this one.
type linkSegment struct {
	_    structs.HostLayout
	_    uint16
	Next be16 `c:"next_wqe_index"`
	_    [3]uint32
}
