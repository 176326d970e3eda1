//go:build linux && (amd64 || arm64)

package ibverbs

import (
	"structs"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// The layouts in this file are those of <infiniband/verbs.h>, and a test compares them.
// Of what the library allocates, only the start is given.

type ibvDevice struct {
	_       structs.HostLayout
	_       [88]byte
	DevName [64]byte // its file in /dev/infiniband
}

// The verbs of the data path are no symbols. The header's inline functions call these.
type ibvContext struct {
	_              structs.HostLayout
	_              [12]uintptr
	PollCQ         function `c:"ops.poll_cq"`
	ReqNotifyCQ    function `c:"ops.req_notify_cq"`
	_              [7]uintptr
	PostSRQRecv    function `c:"ops.post_srq_recv"`
	_              [4]uintptr
	PostSend       function `c:"ops.post_send"`
	PostRecv       function `c:"ops.post_recv"`
	_              [5]uintptr
	CmdFD          int32
	AsyncFD        int32
	NumCompVectors uint32
}

type ibvPD struct {
	_      structs.HostLayout
	_      uintptr
	Handle uverbs.Handle
}

type ibvMR struct {
	_          structs.HostLayout
	_          [36]byte
	Lkey, Rkey uint32
}

type ibvAH struct {
	_       structs.HostLayout
	Context *ibvContext
}

type ibvCompChannel struct {
	_  structs.HostLayout
	_  uintptr
	FD int32
}

// The context of a CQ, QP or SRQ is the name by which package verbs knows it in events.

type ibvCQ struct {
	_         structs.HostLayout
	_         [2]uintptr
	CQContext uint64
	Handle    uverbs.Handle
	CQE       int32
}

type ibvQP struct {
	_         structs.HostLayout
	_         uintptr
	QPContext uint64
	_         [4]uintptr
	Handle    uverbs.Handle
	QPNum     driver.QPNumber
}

type ibvSRQ struct {
	_          structs.HostLayout
	_          uintptr
	SRQContext uint64
	_          uintptr
	Handle     uverbs.Handle
}

type ibvDeviceAttr struct {
	_               structs.HostLayout
	_               [11]uint64
	_               [5]uint32
	MaxQP           uint32
	MaxQPWR         uint32 `c:"max_qp_wr"`
	_               uint32
	MaxSGE          uint32
	_               [2]uint32
	MaxCQE          uint32
	_               [2]uint32
	MaxQPRdAtom     uint32
	_               [2]uint32
	MaxQPInitRdAtom uint32
	_               uint32
	AtomicCap       uint32
	_               [12]uint32
	MaxSRQWR        uint32 `c:"max_srq_wr"`
	MaxSRQSGE       uint32 `c:"max_srq_sge"`
	_               [3]uint8
	PhysPortCnt     uint8
}

// ibvPortAttr has grown since, but the symbol ibv_query_port fills no more than this.
type ibvPortAttr struct {
	_          structs.HostLayout
	State      uint32
	_          uint32
	ActiveMTU  uint32
	GIDTblLen  uint32
	_          [4]uint32
	PkeyTblLen uint16
	LID        uint16
	_          [10]uint8
	LinkLayer  uint8
	Flags      uint8
}

type ibvAsyncEvent struct {
	_         structs.HostLayout
	Element   uintptr // an object, or in its lower half a port's number
	EventType uint32
}

// The types of event that name an object.
const (
	eventCQError        = 0
	eventQPFatal        = 1 // the first of a QP's
	eventPathMigError   = 7 // the last of those
	eventSRQError       = 14
	eventSRQLimit       = 15
	eventLastWQEReached = 16
)

type ibvAHAttr struct {
	_            structs.HostLayout
	_            [0]uint64 // a GID is aligned as two of these
	DGID         [16]uint8 `c:"grh.dgid"`
	FlowLabel    uint32    `c:"grh.flow_label"`
	SGIDIndex    uint8     `c:"grh.sgid_index"`
	HopLimit     uint8     `c:"grh.hop_limit"`
	TrafficClass uint8     `c:"grh.traffic_class"`
	_            uint8
	DLID         uint16
	SL           uint8
	SrcPathBits  uint8
	StaticRate   uint8
	IsGlobal     uint8
	PortNum      uint8
}

type ibvQPInitAttr struct {
	_              structs.HostLayout
	QPContext      uint64
	SendCQ, RecvCQ *ibvCQ
	SRQ            *ibvSRQ
	Cap            uverbs.QPCaps
	QPType         uint32
	SQSigAll       uint32
}

type ibvQPAttr struct {
	_               structs.HostLayout
	QPState         uint32
	_               uint32
	PathMTU         uint32
	PathMigState    uint32
	Qkey            uint32
	RQPSN           uint32 `c:"rq_psn"`
	SQPSN           uint32 `c:"sq_psn"`
	DestQPNum       uint32
	QPAccessFlags   uint32
	_               uverbs.QPCaps
	AHAttr          ibvAHAttr
	AltAHAttr       ibvAHAttr
	PkeyIndex       uint16
	AltPkeyIndex    uint16
	_               [2]uint8
	MaxRdAtomic     uint8
	MaxDestRdAtomic uint8
	MinRNRTimer     uint8
	PortNum         uint8
	Timeout         uint8
	RetryCnt        uint8
	RNRRetry        uint8
	AltPortNum      uint8
	AltTimeout      uint8
	_               uint32
}

type ibvSRQAttr struct {
	_        structs.HostLayout
	MaxWR    uint32
	MaxSGE   uint32
	SRQLimit uint32
}

type ibvSRQInitAttr struct {
	_          structs.HostLayout
	SRQContext uint64
	Attr       ibvSRQAttr
}

type ibvSGE struct {
	_      structs.HostLayout
	Addr   uint64
	Length uint32
	Lkey   driver.LocalKey
}

// Requests hold addresses as integers, so that a store needs no write barrier.

type ibvRecvWR struct {
	_      structs.HostLayout
	WRID   driver.RequestID `c:"wr_id"`
	Next   uintptr
	SGList uintptr
	NumSGE int32
}

type ibvSendWR struct {
	_         structs.HostLayout
	WRID      driver.RequestID `c:"wr_id"`
	Next      uintptr
	SGList    uintptr
	NumSGE    int32
	Opcode    driver.SendOp
	SendFlags driver.SendFlags
	ImmData   [4]byte   // big-endian, or else a native key to invalidate
	WR        [4]uint64 // a union: see target
	_         [7]uint64
}

const sendInline driver.SendFlags = 1 << 3

type ibvWC struct {
	_            structs.HostLayout
	WRID         driver.RequestID `c:"wr_id"`
	Status       driver.Status
	Opcode       driver.Kind
	VendorErr    uint32
	ByteLen      uint32
	ImmData      [4]byte // as in a request
	QPNum        driver.QPNumber
	SrcQP        driver.QPNumber
	WCFlags      uint32
	PkeyIndex    uint16
	SLID         uint16
	SL           uint8
	DLIDPathBits uint8
}

// Bits of WCFlags.
const (
	wcWithGRH        = 1 << 0
	wcWithImm        = 1 << 1
	wcChecksumOK     = 1 << 2
	wcWithInvalidate = 1 << 3
)
