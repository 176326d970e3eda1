package siw

import (
	"structs"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
)

// The layouts and numbers in this file are those of <rdma/siw-abi.h>.

type contextResponse struct {
	_     structs.HostLayout
	DevID uint32
	_     uint32
}

type regMRRequest struct {
	_       structs.HostLayout
	StagKey uint8
	_       [7]uint8
}

type regMRResponse struct {
	_    structs.HostLayout
	Stag uint32
	_    uint32
}

// In the next three, a key is where in the device file a ring can be mapped.

type createCQResponse struct {
	_      structs.HostLayout
	_      uint32
	NumCQE uint32
	CQKey  uint64
}

type createQPResponse struct {
	_              structs.HostLayout
	_              uint32
	NumSQE, NumRQE uint32
	_              uint32
	SQKey, RQKey   uint64
}

type createSRQResponse struct {
	_      structs.HostLayout
	NumRQE uint32
	_      uint32
	SRQKey uint64
}

const (
	maxSegments = 6
	// maxInline is the room of all segments but the first, which holds the length.
	maxInline = 80
)

type segment struct {
	_      structs.HostLayout
	Laddr  uint64
	Length uint32
	Lkey   uint32
}

// A head starts every slot. Control packs several small fields into one word,
// because Go has no smaller atomic, and its lowest bit passes the slot's ownership.
type head struct {
	ID      uint64
	Control uint32
}

// Where the fields of a Control word are. Linux on amd64 and arm64 is little-endian.
const (
	// In a request, above 16 bits of flags.
	segmentCountShift, requestOpcodeShift = 16, 24
	// In a completion, above 8 bits of flags.
	completionOpcodeShift, statusShift = 8, 16
)

type sendSlot struct {
	_     structs.HostLayout
	ID    uint64
	_     uint32 // head.Control
	Rkey  uint32
	Raddr uint64
	SGE   [maxSegments]segment
}

type recvSlot struct {
	_   structs.HostLayout
	ID  uint64
	_   uint32 // head.Control
	_   uint32
	SGE [maxSegments]segment
}

type completionSlot struct {
	_     structs.HostLayout
	ID    uint64
	_     uint32 // head.Control
	Bytes uint32
	_     uint64
	QP    uint64 `c:"qp_id"`
}

// notification follows the last slot of a CQ. The kernel clears it when it fires.
type notification struct {
	_     structs.HostLayout
	Flags uint32
	_     uint32
}

const notifyNext = 1 << 1

// The flags of a slot.
const (
	flagValid     = 1 << 0
	flagInline    = 1 << 1
	flagSignaled  = 1 << 2
	flagSolicited = 1 << 3
	flagFence     = 1 << 4
)

type opcode uint8

const (
	opWrite          opcode = 0
	opRead           opcode = 1
	opSend           opcode = 3
	opSendInvalidate opcode = 5
	opReceive        opcode = 8
)

// statuses is indexed by siw's own numbers.
var statuses = [...]driver.Status{
	driver.Success, driver.LocalLengthError, driver.LocalProtectionError, driver.LocalOperationError, driver.Flushed,
	driver.BadResponse, driver.LocalAccessError, driver.RemoteAccessError, driver.RemoteInvalidRequest, driver.GeneralError,
}
