package emulator

import "github.com/rdmaconn/rdmaconn/internal/device/driver"

// Op is what a Send does.
type Op uint8

// The operations that the fabric carries.
const (
	OpSend Op = iota
	OpSendImmediate
	OpSendInvalidate
	OpWrite
	OpWriteImmediate
	OpRead
	OpCompareSwap
	OpFetchAdd
)

// A Tag is a family's name for a descriptor, such as its index or the ID that
// it holds. The descriptor's Completion repeats it.
type Tag struct {
	Index uint32
	ID    uint64
}

// A Send is a send descriptor, parsed. The fabric keeps it, so none of it may
// point into a ring. Its numbers are plain values, in no byte order.
type Send struct {
	Tag Tag
	// Fault, unless it is Success, is the status with which a malformed
	// descriptor fails when its turn comes.
	Fault driver.Status

	Op                  Op
	Signaled, Solicited bool
	// The payload is Inline or Segments.
	Inline   []byte
	Segments []driver.Segment
	// Immediate is the immediate data, or the key to invalidate.
	Immediate uint32
	Remote    driver.Remote
	// Compare is for OpCompareSwap. Operand is what is swapped in, or added.
	Compare, Operand uint64
	// To is where a datagram goes.
	To Destination
}

// A Destination is the address of a datagram.
type Destination struct {
	GID      [16]byte
	QP, QKey uint32
	// On InfiniBand the LID leads there, and the GID counts only if Global is set.
	LID          uint16
	Global       bool
	ServiceLevel uint8
}

// A Recv is a receive descriptor, parsed. Its fields are as in a Send.
type Recv struct {
	Tag      Tag
	Fault    driver.Status
	Segments []driver.Segment
}

// A Completion is what an entry of a CQ says. It holds only plain values, so a
// family's entries can be written to any memory, with no fabric.
type Completion struct {
	QP       uint32
	QPHandle uint64 // from the Grant
	Tag      Tag
	// Receive is set for the end of a Recv, and Shared if that came from an SRQ.
	Receive, Shared bool
	Status          driver.Status
	// MoreFlushes says that the next Write flushes the next descriptor of the
	// same queue. A family whose entries are cumulative may leave this one out.
	MoreFlushes bool

	// Op is the sender's operation, at either end.
	Op Op
	// Length counts the bytes moved, with the 40 of a datagram's header.
	Length uint32
	// These concern a receive.
	Immediate uint32 // or the key that was invalidated
	Solicited bool
	SourceQP  uint32
	GRH       bool
	// These are zero on Ethernet.
	SourceLID    uint16
	ServiceLevel uint8
}
