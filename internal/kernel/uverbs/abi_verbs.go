package uverbs

import "structs"

// The layouts in this file are those of <rdma/ib_user_verbs.h>. A field's name
// is the header's, or its tag gives that. A test compares them all.

// Command is the number of a uverbs command.
type Command uint32

// The commands that we send.
const (
	CmdQueryDevice       Command = 1
	CmdQueryPort         Command = 2
	CmdAllocPD           Command = 3
	CmdDeallocPD         Command = 4
	CmdCreateAH          Command = 5
	CmdDestroyAH         Command = 8
	CmdRegMR             Command = 9
	CmdDeregMR           Command = 13
	CmdCreateCompChannel Command = 17
	CmdCreateCQ          Command = 18
	CmdResizeCQ          Command = 19
	CmdDestroyCQ         Command = 20
	CmdReqNotifyCQ       Command = 23
	CmdCreateQP          Command = 24
	CmdQueryQP           Command = 25
	CmdModifyQP          Command = 26
	CmdDestroyQP         Command = 27
	CmdPostSend          Command = 28
	CmdCreateSRQ         Command = 32
	CmdModifySRQ         Command = 33
	CmdQuerySRQ          Command = 34
	CmdDestroySRQ        Command = 35
	CmdOpenXRCD          Command = 37
	CmdCloseXRCD         Command = 38
	CmdCreateXSRQ        Command = 39
	// CmdExCreateCQ is the extended form of CmdCreateCQ.
	CmdExCreateCQ Command = 1<<31 | CmdCreateCQ
)

// The commands that are ioctl methods of their own, and have no request.
const (
	isMethod Command = 1 << 30

	CmdGetContext      = isMethod | objectDevice<<16 | methodGetContext
	CmdAllocAsyncEvent = isMethod | objectAsyncEvent<<16 | methodAllocAsyncEvent
)

// CmdWriteGetContext is write()'s form of CmdGetContext, which an ioctl cannot
// carry. From Linux 6.15 the kernel takes the attribute that holds the command's
// number for a list of descriptors, and answers EBADF.
const CmdWriteGetContext Command = 0

// Handle names an object within one DeviceFile.
type Handle uint32

// QPType is the transport of a queue pair.
type QPType uint8

// The types of queue pair.
const (
	QPTypeRC        QPType = 2
	QPTypeUC        QPType = 3
	QPTypeUD        QPType = 4
	QPTypeRawPacket QPType = 8
	QPTypeXRCSend   QPType = 9
	QPTypeXRCRecv   QPType = 10
)

// bareRequest is the request of each command that has no parameters.
type bareRequest struct {
	_        structs.HostLayout
	Response uint64
}

// HandleRequest is the whole request of DEALLOC_PD, DEREG_MR, DESTROY_AH and
// CLOSE_XRCD.
type HandleRequest struct {
	_      structs.HostLayout
	Handle Handle
}

// DestroyRequest is the request of DESTROY_CQ, DESTROY_QP, DESTROY_SRQ and
// QUERY_SRQ.
type DestroyRequest struct {
	_        structs.HostLayout
	Response uint64
	Handle   Handle
	_        uint32
}

// GetContextResponse answers GET_CONTEXT.
type GetContextResponse struct {
	NumCompVectors uint32
}

// QueryDeviceResponse answers QUERY_DEVICE.
type QueryDeviceResponse struct {
	_               structs.HostLayout
	_               [3]uint64
	MaxMRSize       uint64
	_               uint64
	_               [3]uint32
	MaxQP           uint32
	MaxQPWR         uint32 `c:"max_qp_wr"`
	DeviceCapFlags  uint32
	MaxSGE          uint32
	_               [2]uint32
	MaxCQE          uint32
	_               [2]uint32
	MaxQPRdAtom     uint32
	_               [2]uint32
	MaxQPInitRdAtom uint32
	_               uint32
	AtomicCap       uint32
	_               [11]uint32
	MaxSRQ          uint32
	MaxSRQWR        uint32 `c:"max_srq_wr"`
	MaxSRQSGE       uint32 `c:"max_srq_sge"`
	_               [3]uint8
	PhysPortCnt     uint8
	_               [4]uint8
}

// QueryPortRequest asks for QUERY_PORT.
type QueryPortRequest struct {
	_        structs.HostLayout
	Response uint64
	PortNum  uint8
	_        [7]uint8
}

// QueryPortResponse answers QUERY_PORT.
type QueryPortResponse struct {
	_            structs.HostLayout
	PortCapFlags uint32
	_            [3]uint32
	GIDTblLen    uint32
	PkeyTblLen   uint16
	LID          uint16
	_            uint16
	State        uint8
	_            uint8
	ActiveMTU    uint8
	_            [5]uint8
	ActiveWidth  uint8
	ActiveSpeed  uint8
	_            uint8
	LinkLayer    uint8
	Flags        uint8
	_            uint8
}

// PortNeedsGRH in Flags says that even on InfiniBand every path must be global,
// as on a virtual function, which shares its LID.
const PortNeedsGRH = 1 << 0

// The values of LinkLayer. Old drivers leave it zero, which means InfiniBand.
const (
	LinkInfiniBand = 1
	LinkEthernet   = 2
)

// PortActive is the State of a port that can carry traffic.
const PortActive = 4

// AllocPDResponse answers ALLOC_PD.
type AllocPDResponse struct {
	_        structs.HostLayout
	PDHandle Handle
}

// RegMRRequest asks for REG_MR.
type RegMRRequest struct {
	_           structs.HostLayout
	Response    uint64
	Start       uint64
	Length      uint64
	HcaVA       uint64
	PDHandle    Handle
	AccessFlags uint32
}

// RegMRResponse answers REG_MR.
type RegMRResponse struct {
	_        structs.HostLayout
	MRHandle Handle
	Lkey     uint32
	Rkey     uint32
}

// CreateCompChannelResponse answers CREATE_COMP_CHANNEL.
type CreateCompChannelResponse struct {
	_  structs.HostLayout
	FD int32
}

// CreateCQRequest asks for CREATE_CQ.
type CreateCQRequest struct {
	_           structs.HostLayout
	Response    uint64
	UserHandle  uint64
	CQE         uint32
	CompVector  uint32
	CompChannel int32
	_           uint32
}

// CreateCQResponse answers CREATE_CQ.
type CreateCQResponse struct {
	_        structs.HostLayout
	CQHandle Handle
	CQE      uint32
}

// ExCreateCQRequest asks for the extended CREATE_CQ.
type ExCreateCQRequest struct {
	_           structs.HostLayout
	UserHandle  uint64
	CQE         uint32
	CompVector  uint32
	CompChannel int32
	_           uint32
	Flags       uint32
	_           uint32
}

// CQTimestamps is the bit of Flags that asks for a timestamp in each completion.
const CQTimestamps = 1 << 0

// ExCreateCQResponse answers the extended CREATE_CQ.
type ExCreateCQResponse struct {
	_    structs.HostLayout
	Base CreateCQResponse
	_    [2]uint32
}

// ResizeCQRequest asks for RESIZE_CQ.
type ResizeCQRequest struct {
	_        structs.HostLayout
	Response uint64
	CQHandle Handle
	CQE      uint32
}

// ResizeCQResponse answers RESIZE_CQ.
type ResizeCQResponse struct {
	_   structs.HostLayout
	CQE uint32
	_   uint32
}

// DestroyCQResponse answers DESTROY_CQ.
type DestroyCQResponse struct {
	_                   structs.HostLayout
	CompEventsReported  uint32
	AsyncEventsReported uint32
}

// ReqNotifyCQRequest asks for REQ_NOTIFY_CQ.
type ReqNotifyCQRequest struct {
	_             structs.HostLayout
	CQHandle      Handle
	SolicitedOnly uint32
}

// QPCaps are the capacities of a queue pair, as asked for and as granted.
type QPCaps struct {
	_             structs.HostLayout
	MaxSendWR     uint32
	MaxRecvWR     uint32
	MaxSendSGE    uint32
	MaxRecvSGE    uint32
	MaxInlineData uint32
}

// CreateQPRequest asks for CREATE_QP.
type CreateQPRequest struct {
	_            structs.HostLayout
	Response     uint64
	UserHandle   uint64
	PDHandle     Handle
	SendCQHandle Handle
	RecvCQHandle Handle
	SRQHandle    Handle
	QPCaps
	SQSigAll uint8
	QPType   QPType
	IsSRQ    uint8
	_        uint8
}

// CreateQPResponse answers CREATE_QP.
type CreateQPResponse struct {
	_        structs.HostLayout
	QPHandle Handle
	QPN      uint32
	QPCaps
	_ uint32
}

// DestroyQPResponse answers DESTROY_QP.
type DestroyQPResponse struct {
	_              structs.HostLayout
	EventsReported uint32
}

// QPDest is the path to a queue pair's peer.
type QPDest struct {
	_            structs.HostLayout
	DGID         [16]uint8
	FlowLabel    uint32
	DLID         uint16
	_            uint16
	SGIDIndex    uint8
	HopLimit     uint8
	TrafficClass uint8
	SL           uint8
	SrcPathBits  uint8
	StaticRate   uint8
	IsGlobal     uint8
	PortNum      uint8
}

// Attr is the same path in the layout of an address handle.
func (d QPDest) Attr() AHAttr {
	return AHAttr{
		DGID: d.DGID, FlowLabel: d.FlowLabel, SGIDIndex: d.SGIDIndex, HopLimit: d.HopLimit, TrafficClass: d.TrafficClass,
		DLID: d.DLID, SL: d.SL, SrcPathBits: d.SrcPathBits, StaticRate: d.StaticRate, IsGlobal: d.IsGlobal, PortNum: d.PortNum,
	}
}

// Bits of a ModifyQPRequest's AttrMask, which say what it changes.
const (
	QPAttrState           = 1 << 0
	QPAttrAccessFlags     = 1 << 3
	QPAttrPkeyIndex       = 1 << 4
	QPAttrPort            = 1 << 5
	QPAttrQKey            = 1 << 6
	QPAttrDest            = 1 << 7
	QPAttrPathMTU         = 1 << 8
	QPAttrTimeout         = 1 << 9
	QPAttrRetryCnt        = 1 << 10
	QPAttrRNRRetry        = 1 << 11
	QPAttrRQPSN           = 1 << 12
	QPAttrMaxRdAtomic     = 1 << 13
	QPAttrAltPath         = 1 << 14
	QPAttrMinRNRTimer     = 1 << 15
	QPAttrSQPSN           = 1 << 16
	QPAttrMaxDestRdAtomic = 1 << 17
	QPAttrPathMigState    = 1 << 18
	QPAttrDestQPNum       = 1 << 20
)

// QPState is the state of a queue pair.
type QPState uint8

// The states that we move queue pairs through.
const (
	QPReset QPState = 0
	QPInit  QPState = 1
	QPRTR   QPState = 2
	QPRTS   QPState = 3
	// QPSendError is where a failed send leaves a queue pair that is not reliable.
	QPSendError QPState = 5
	QPError     QPState = 6
)

// MigState says whether a queue pair can move to its alternate path.
type MigState uint8

// A queue pair goes from Rearm to Armed when it learns that its peer is ready too.
const (
	MigMigrated MigState = 0
	MigRearm    MigState = 1
	MigArmed    MigState = 2
)

// ModifyQPRequest asks for MODIFY_QP.
type ModifyQPRequest struct {
	_               structs.HostLayout
	Dest            QPDest
	AltDest         QPDest
	QPHandle        Handle
	AttrMask        uint32
	Qkey            uint32
	RQPSN           uint32 `c:"rq_psn"`
	SQPSN           uint32 `c:"sq_psn"`
	DestQPNum       uint32
	QPAccessFlags   uint32
	PkeyIndex       uint16
	AltPkeyIndex    uint16
	QPState         QPState
	_               uint8
	PathMTU         uint8
	PathMigState    MigState
	_               uint8
	MaxRdAtomic     uint8
	MaxDestRdAtomic uint8
	MinRNRTimer     uint8
	PortNum         uint8
	Timeout         uint8
	RetryCnt        uint8
	RNRRetry        uint8
	AltPortNum      uint8
	AltTimeout      uint8
	_               [2]uint8
}

// QueryQPRequest asks for QUERY_QP.
type QueryQPRequest struct {
	_        structs.HostLayout
	Response uint64
	QPHandle Handle
	AttrMask uint32
}

// QueryQPResponse answers QUERY_QP.
type QueryQPResponse struct {
	_               structs.HostLayout
	Dest            QPDest
	AltDest         QPDest
	_               QPCaps
	Qkey            uint32
	RQPSN           uint32 `c:"rq_psn"`
	SQPSN           uint32 `c:"sq_psn"`
	DestQPNum       uint32
	QPAccessFlags   uint32
	PkeyIndex       uint16
	AltPkeyIndex    uint16
	QPState         QPState
	_               uint8
	PathMTU         uint8
	PathMigState    MigState
	_               uint8
	MaxRdAtomic     uint8
	MaxDestRdAtomic uint8
	MinRNRTimer     uint8
	PortNum         uint8
	Timeout         uint8
	RetryCnt        uint8
	RNRRetry        uint8
	_               uint8
	AltTimeout      uint8
	_               [6]uint8
}

// CreateAHRequest asks for CREATE_AH. The response is a Handle.
type CreateAHRequest struct {
	_        structs.HostLayout
	Response uint64
	_        uint64
	PDHandle Handle
	_        uint32
	Attr     AHAttr
}

// postSendRequest asks for POST_SEND.
type postSendRequest struct {
	_        structs.HostLayout
	Response uint64
	QPHandle Handle
	WRCount  uint32
	SGECount uint32
	WQESize  uint32
}

// postSendResponse answers POST_SEND.
type postSendResponse struct {
	_     structs.HostLayout
	BadWR uint32
}

// sendWRSize is the least WQESize that POST_SEND takes, even with no requests.
const sendWRSize = 56

// WC is a work completion.
type WC struct {
	_            structs.HostLayout
	WRID         uint64 `c:"wr_id"`
	Status       uint32
	Opcode       uint32
	VendorErr    uint32
	ByteLen      uint32
	ImmData      [4]byte `c:"ex.imm_data"` // big-endian, or else a native invalidated key
	QPNum        uint32
	SrcQP        uint32
	WCFlags      uint32
	PkeyIndex    uint16
	SLID         uint16
	SL           uint8
	DLIDPathBits uint8
	_            [2]uint8
}

// Bits of WCFlags.
const (
	WCWithGRH        = 1 << 0
	WCWithImm        = 1 << 1
	WCWithInvalidate = 1 << 2 // the kernel's own bit, which libibverbs numbers otherwise
)

// CompEvent is the record that a completion channel gives.
type CompEvent struct {
	_        structs.HostLayout
	CQHandle uint64
}

// AsyncEvent is the record that a device's event descriptor gives.
type AsyncEvent struct {
	_         structs.HostLayout
	Element   uint64 // an object's UserHandle, or a port's number
	EventType uint32
	_         uint32
}
