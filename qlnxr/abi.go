package qlnxr

import "structs"

// The layouts in this file are those of Linux's <rdma/qedr-abi.h>. FreeBSD's
// requests are the same, and its replies to all but GET_CONTEXT are prefixes of
// these. What it leaves out stays zero, which means no doorbell recovery.

// The versions of the driver's ABI.
const (
	abiFreeBSD = 7
	abiLinux   = 8
)

type contextRequest struct {
	_     structs.HostLayout
	Flags uint32 `c:"context_flags"`
	_     uint32
}

// Bits of a contextRequest's Flags.
const (
	wantEDPMMode = 1 << 0
	wantRecovery = 1 << 1
	wantDPMSizes = 1 << 2
)

// contextLimits starts the reply to GET_CONTEXT on both systems.
type contextLimits struct {
	_ structs.HostLayout
	// WindowKey is the offset at which the doorbell window can be mapped.
	WindowKey  uint64 `c:"db_pa"`
	WindowSize uint32 `c:"db_size"`
	SendDepth  uint32 `c:"max_send_wr"`
	RecvDepth  uint32 `c:"max_recv_wr"`
	SRQDepth   uint32 `c:"max_srq_wr"`
	// SendElements and RecvElements are the room to leave for each request.
	SendElements uint32 `c:"sges_per_send_wr"`
	RecvElements uint32 `c:"sges_per_recv_wr"`
	_            uint32
	CQEntries    uint32 `c:"max_cqes"`
}

type contextResponse struct {
	_ structs.HostLayout
	contextLimits
	DPMFlags      uint8
	_             [3]uint8
	LegacyLimit   uint16 `c:"ldpm_limit_size"`
	BurstLine     uint8  `c:"edpm_trans_size"`
	_             uint8
	EnhancedLimit uint16 `c:"edpm_limit_size"`
	_             [6]uint8
}

// Bits of a contextResponse's DPMFlags.
const (
	offerRoCEEnhanced = 1 << 0
	offerRoCELegacy   = 1 << 1
	offerIWARPLegacy  = 1 << 2
	offerEDPMMode     = 1 << 3
	offerSizes        = 1 << 4
)

// freeBSDContextResponse is qlnxr_alloc_ucontext_resp, which no header on Linux
// describes.
type freeBSDContextResponse struct {
	_ structs.HostLayout
	contextLimits
	DPMEnabled uint8
	_          [7]uint8
}

type allocPDResponse struct {
	_      structs.HostLayout
	Number uint32 `c:"pd_id"`
	_      uint32
}

// extent tells the kernel where a ring is.
type extent struct {
	_       structs.HostLayout
	Address uint64 `c:"addr"`
	Size    uint64 `c:"len"`
}

type createCQResponse struct {
	_        structs.HostLayout
	Doorbell uint32 `c:"db_offset"`
	ICID     icid
	_        uint16
	Recovery uint64 `c:"db_rec_addr"`
}

type createQPRequest struct {
	_           structs.HostLayout
	HandleHigh  uint32 `c:"qp_handle_hi"`
	HandleLow   uint32 `c:"qp_handle_lo"`
	SendAddress uint64 `c:"sq_addr"`
	SendSize    uint64 `c:"sq_len"`
	RecvAddress uint64 `c:"rq_addr"`
	RecvSize    uint64 `c:"rq_len"`
}

type createQPResponse struct {
	_            structs.HostLayout
	_            uint32 // the QP's number again
	Atomics      uint32 `c:"atomic_supported"`
	SendDoorbell uint32 `c:"sq_db_offset"`
	SendICID     icid   `c:"sq_icid"`
	_            uint16
	RecvDoorbell uint32 `c:"rq_db_offset"`
	RecvICID     icid   `c:"rq_icid"`
	_            uint16
	RecvFlags    uint32 `c:"rq_db2_offset"`
	_            uint32
	SendRecovery uint64 `c:"sq_db_rec_addr"`
	RecvRecovery uint64 `c:"rq_db_rec_addr"`
}

type createSRQRequest struct {
	_         structs.HostLayout
	Producers uint64 `c:"prod_pair_addr"`
	Address   uint64 `c:"srq_addr"`
	Size      uint64 `c:"srq_len"`
}

type createSRQResponse struct {
	_  structs.HostLayout
	ID srqID `c:"srq_id"`
	_  [3]uint16
}
