package rxe

import "structs"

// The layouts in this file are those of <rdma/rdma_user_rxe.h>.

// mapping says where in the device file a ring can be mapped.
type mapping struct {
	_      structs.HostLayout
	Offset uint64
	Size   uint32
	_      uint32
}

type createQPResponse struct {
	_    structs.HostLayout
	Recv mapping `c:"rq_mi"`
	Send mapping `c:"sq_mi"`
}

type createSRQResponse struct {
	_      structs.HostLayout
	Ring   mapping `c:"mi"`
	SRQNum uint32
	_      uint32
}

type createAHResponse struct {
	_     structs.HostLayout
	AHNum uint32
	_     uint32
}

// ringHeader comes before a ring's slots.
type ringHeader struct {
	_             structs.HostLayout
	Log2ElemSize  uint32
	IndexMask     uint32
	_             [30]uint32
	ProducerIndex uint32
	_             [31]uint32
	ConsumerIndex uint32
	_             [31]uint32
}

// payload ends both kinds of request. Segments or inline bytes follow it.
type payload struct {
	_      structs.HostLayout
	Length uint32
	Resid  uint32 // the kernel counts this down from Length
	_      uint32
	NumSGE uint32
	_      [2]uint32
}

type segment struct {
	_      structs.HostLayout
	Addr   uint64
	Length uint32
	Lkey   uint32
}

type sendSlot struct {
	_         structs.HostLayout
	ID        uint64 `c:"wr.wr_id"`
	_         uint32
	Opcode    uint32  `c:"wr.opcode"`
	Flags     uint32  `c:"wr.send_flags"`
	Immediate [4]byte `c:"wr.ex.imm_data"` // big-endian, or else a native key to invalidate
	// Target is a union, of which we use the first 32 bytes.
	Target [15]uint64 `c:"wr.wr"`
	_      [2]uint32
	IOVA   uint64
	_      [6]uint32
	DMA    payload
}

// rdmaTarget, atomicTarget and datagramTarget are the forms of a sendSlot's Target.
type rdmaTarget struct {
	RemoteAddr uint64
	Rkey       uint32
}

type atomicTarget struct {
	RemoteAddr, CompareAdd, Swap uint64
	Rkey                         uint32
}

type datagramTarget struct {
	RemoteQPN, RemoteQkey uint32
	_                     uint32
	AHNum                 uint32
}

// sendInline is the bit of a sendSlot's Flags that says that bytes follow it.
const sendInline = 1 << 3

type recvSlot struct {
	_   structs.HostLayout
	ID  uint64 `c:"wr_id"`
	_   uint64
	DMA payload
}
