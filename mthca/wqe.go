package mthca

import "github.com/rdmaconn/rdmaconn/internal/device/mlx"

// A work queue entry (WQE) is a run of segments, each a whole number of units.
//
//	send          next                   payload
//	write, read   next  remote           payload
//	atomic        next  remote  atomic   one data segment
//	datagram      next  datagram         payload
//	receive       next                   data segments
//
// A payload is data segments, or inline bytes in one piece.
//
// WQEs are a linked list, in which none describes itself: its opcode, size and
// fence are in the one before it, and for the first of a batch in the doorbell too.
const (
	unit         = mlx.Unit
	nextSize     = unit
	remoteSize   = unit
	atomicSize   = unit
	datagramSize = 3 * unit

	// A link has no room for the low six bits of an address.
	minStride = 64
	// maxWQESize is all that a link can count.
	maxWQESize = unitsMask * unit
)

type nextSegment struct {
	// Link is the offset of the next WQE, and its opcode.
	Link mlx.BE32
	// Size is that of the next WQE, with the two bits below. The adapter takes a
	// send's link to be valid once this is not zero.
	Size mlx.BE32
	// The rest is about this WQE.
	Flags     mlx.BE32
	Immediate mlx.BE32
}

const (
	// In a receive's Link.
	linkValid = 1

	// In Size. Having followed a link with awaitDoorbell, the adapter does not run
	// the WQE until a doorbell or a record has counted it.
	awaitDoorbell = 1 << 7
	fenceBit      = 1 << 6
	unitsMask     = fenceBit - 1

	// In Flags.
	flagCompletion = 1 << 3
	flagSolicited  = 1 << 1
	flagAlways     = 1 << 0 // the vendor's code sets it in every send
)

// An addressVector is the path of a datagram.
type addressVector struct {
	PortPD     mlx.BE32
	_          uint8
	GlobalBits uint8 // whether there is a GRH, and the source path bits
	LID        mlx.BE16
	_          uint8
	GIDIndex   uint8
	SizeRate   uint8 // the codes for the largest message, and for the rate
	HopLimit   uint8
	Flow       mlx.BE32 // the service level, the traffic class and the flow label
	GID        [16]byte
}

const vectorSize = 32

// A vectorReference is where a Tavor finds an addressVector.
type vectorReference struct {
	_       uint32
	Key     mlx.BE32
	Address mlx.BE64
}

type datagramSegment struct {
	// Path is an addressVector or, on Tavor, a vectorReference.
	Path [vectorSize]byte
	QP   mlx.BE32
	QKey mlx.BE32
	_    [2]uint32
}
