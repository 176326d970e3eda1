package uverbs

import "structs"

// The layouts in this file are those of <rdma/rdma_user_cm.h>.

// CMCommand is the number of an rdma_cm command.
type CMCommand uint32

// The commands that we send.
const (
	CMCreateID     CMCommand = 0
	CMDestroyID    CMCommand = 1
	CMResolveRoute CMCommand = 4
	CMConnect      CMCommand = 6
	CMListen       CMCommand = 7
	CMAccept       CMCommand = 8
	CMReject       CMCommand = 9
	CMDisconnect   CMCommand = 10
	CMInitQPAttr   CMCommand = 11
	CMGetEvent     CMCommand = 12
	CMSetOption    CMCommand = 14
	cmMigrateID    CMCommand = 18
	CMQuery        CMCommand = 19
	CMBind         CMCommand = 20
	CMResolveAddr  CMCommand = 21
)

// CMID is the kernel's number for an rdma_cm id. Numbers are reused at once.
type CMID uint32

// CMEventType says what a CMEvent reports.
type CMEventType uint32

// The events that we act on.
const (
	CMAddrResolved    CMEventType = 0
	CMAddrError       CMEventType = 1
	CMRouteResolved   CMEventType = 2
	CMRouteError      CMEventType = 3
	CMConnectRequest  CMEventType = 4
	CMConnectResponse CMEventType = 5
	CMConnectError    CMEventType = 6
	CMUnreachable     CMEventType = 7
	CMRejected        CMEventType = 8
	CMEstablished     CMEventType = 9
	CMDisconnected    CMEventType = 10
	CMDeviceRemoval   CMEventType = 11
	CMAddrChange      CMEventType = 14
)

// Values of the requests' fields.
const (
	CMPortSpaceTCP = 0x0106
	CMOptionTOS    = 0 // at level 0
	CMOptionAFOnly = 2 // at level 0

	CMOptionAckTimeout = 3 // at level 0
)

type cmHeader struct {
	_   structs.HostLayout
	Cmd CMCommand
	In  uint16
	Out uint16
}

// CMCreateIDRequest asks for CREATE_ID. The response is a CMID.
type CMCreateIDRequest struct {
	_        structs.HostLayout
	UID      uint64
	Response uint64
	PS       uint16
	QPType   QPType
	_        [5]uint8
}

// CMDestroyIDRequest asks for DESTROY_ID. The response is a count of events.
type CMDestroyIDRequest struct {
	_        structs.HostLayout
	Response uint64
	ID       CMID
	_        uint32
}

// Sockaddr has room for any socket address.
type Sockaddr [128]byte

// CMBindRequest asks for BIND.
type CMBindRequest struct {
	_        structs.HostLayout
	ID       CMID
	AddrSize uint16
	_        uint16
	Addr     Sockaddr
}

// CMResolveAddrRequest asks for RESOLVE_ADDR.
type CMResolveAddrRequest struct {
	_         structs.HostLayout
	ID        CMID
	TimeoutMS uint32
	SrcSize   uint16
	DstSize   uint16
	_         uint32
	SrcAddr   Sockaddr
	DstAddr   Sockaddr
}

// CMResolveRouteRequest asks for RESOLVE_ROUTE.
type CMResolveRouteRequest struct {
	_         structs.HostLayout
	ID        CMID
	TimeoutMS uint32
}

// CMQueryRequest asks for QUERY. The zero Option asks for the addresses.
type CMQueryRequest struct {
	_        structs.HostLayout
	Response uint64
	ID       CMID
	Option   uint32
}

// CMQueryAddrResponse answers QUERY.
type CMQueryAddrResponse struct {
	_          structs.HostLayout
	_          [2]uint64
	SrcAddr    Sockaddr
	DstAddr    Sockaddr
	IbdevIndex uint32
	_          uint32
}

// CMConnParam is what one end of a connection tells the other.
type CMConnParam struct {
	_                  structs.HostLayout
	QPNum              uint32
	_                  uint32
	PrivateData        [256]byte
	PrivateDataLen     uint8
	_                  uint8
	ResponderResources uint8
	InitiatorDepth     uint8
	FlowControl        uint8
	RetryCount         uint8
	RNRRetryCount      uint8
	Valid              uint8
}

// CMConnectParams asks for CONNECT.
type CMConnectParams struct {
	_         structs.HostLayout
	ConnParam CMConnParam
	ID        CMID
	_         [3]uint32
}

// CMListenRequest asks for LISTEN.
type CMListenRequest struct {
	_       structs.HostLayout
	ID      CMID
	Backlog uint32
}

// CMAcceptRequest asks for ACCEPT.
type CMAcceptRequest struct {
	_         structs.HostLayout
	UID       uint64
	ConnParam CMConnParam
	ID        CMID
	_         [3]uint32
}

// CMRejectRequest asks for REJECT.
type CMRejectRequest struct {
	_              structs.HostLayout
	ID             CMID
	PrivateDataLen uint8
	_              [3]uint8
	PrivateData    [256]byte
}

// CMDisconnectRequest asks for DISCONNECT.
type CMDisconnectRequest struct {
	_  structs.HostLayout
	ID CMID
}

// CMInitQPAttrRequest asks for INIT_QP_ATTR. The response is a QPAttr.
type CMInitQPAttrRequest struct {
	_        structs.HostLayout
	Response uint64
	ID       CMID
	QPState  uint32
}

// AHAttr is a path as rdma_cm describes it.
type AHAttr struct {
	_            structs.HostLayout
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
	_            uint8
}

// Dest is the same path in the layout of MODIFY_QP.
func (a AHAttr) Dest() QPDest {
	return QPDest{
		DGID: a.DGID, FlowLabel: a.FlowLabel, SGIDIndex: a.SGIDIndex, HopLimit: a.HopLimit, TrafficClass: a.TrafficClass,
		DLID: a.DLID, SL: a.SL, SrcPathBits: a.SrcPathBits, StaticRate: a.StaticRate, IsGlobal: a.IsGlobal, PortNum: a.PortNum,
	}
}

// QPAttr is what rdma_cm wants a queue pair to be given for its next state.
type QPAttr struct {
	_               structs.HostLayout
	QPAttrMask      uint32
	_               [2]uint32
	PathMTU         uint32
	_               [2]uint32
	RQPSN           uint32 `c:"rq_psn"`
	SQPSN           uint32 `c:"sq_psn"`
	DestQPNum       uint32
	QPAccessFlags   uint32
	AHAttr          AHAttr
	_               AHAttr
	_               QPCaps
	PkeyIndex       uint16
	_               [4]uint8
	MaxRdAtomic     uint8
	MaxDestRdAtomic uint8
	MinRNRTimer     uint8
	PortNum         uint8
	Timeout         uint8
	RetryCnt        uint8
	RNRRetry        uint8
	_               [7]uint8
}

// CMGetEventRequest asks for GET_EVENT. The response is a CMEvent.
type CMGetEventRequest struct {
	_        structs.HostLayout
	Response uint64
}

// CMEvent is one event of one id.
type CMEvent struct {
	_      structs.HostLayout
	UID    uint64
	ID     CMID // in a connect request, the new id; the UID is the listener's
	Event  CMEventType
	Status int32
	Conn   CMConnParam `c:"param.conn"`
	_      [11]uint32
}

// CMSetOptionRequest asks for SET_OPTION.
type CMSetOptionRequest struct {
	_       structs.HostLayout
	Optval  uint64
	ID      CMID
	Level   uint32
	Optname uint32
	Optlen  uint32
}

type cmMigrateIDRequest struct {
	_        structs.HostLayout
	Response uint64
	ID       CMID
	FD       uint32
}
