package uverbs

import "structs"

// The layouts of shared receive queues and XRC, from <rdma/ib_user_verbs.h>.

// CreateSRQRequest asks for CREATE_SRQ.
type CreateSRQRequest struct {
	_          structs.HostLayout
	Response   uint64
	UserHandle uint64
	PDHandle   Handle
	MaxWR      uint32
	MaxSGE     uint32
	SRQLimit   uint32
}

// CreateXSRQRequest asks for CREATE_XSRQ.
type CreateXSRQRequest struct {
	_          structs.HostLayout
	Response   uint64
	UserHandle uint64
	SRQType    uint32
	PDHandle   Handle
	MaxWR      uint32
	MaxSGE     uint32
	SRQLimit   uint32
	_          uint32
	XRCDHandle Handle
	CQHandle   Handle
}

const srqTypeXRC = 1

// CreateSRQResponse answers CREATE_SRQ and CREATE_XSRQ. Only the latter sets SRQN.
type CreateSRQResponse struct {
	_         structs.HostLayout
	SRQHandle Handle
	MaxWR     uint32
	MaxSGE    uint32
	SRQN      uint32
}

// ModifySRQRequest asks for MODIFY_SRQ.
type ModifySRQRequest struct {
	_         structs.HostLayout
	SRQHandle Handle
	AttrMask  uint32
	MaxWR     uint32
	SRQLimit  uint32
}

// SRQAttrLimit is the bit of AttrMask that changes SRQLimit.
const SRQAttrLimit = 1 << 1

// QuerySRQResponse answers QUERY_SRQ.
type QuerySRQResponse struct {
	_        structs.HostLayout
	MaxWR    uint32
	MaxSGE   uint32
	SRQLimit uint32
	_        uint32
}

// OpenXRCDRequest asks for OPEN_XRCD. The response is a Handle.
type OpenXRCDRequest struct {
	_        structs.HostLayout
	Response uint64
	FD       int32
	Oflags   uint32
}
