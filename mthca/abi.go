package mthca

import "structs"

// The layouts in this file are those of <rdma/mthca-abi.h>: the driver's part of
// each command, in the processor's byte order. On Tavor, a record's page and
// index are zero.

const abiVersion = 1

type contextResponse struct {
	_               structs.HostLayout
	_               uint32
	RecordTableSize uint32 `c:"uarc_size"`
}

// numberResponse gives the adapter's number for a new PD, CQ or SRQ.
type numberResponse struct {
	_      structs.HostLayout
	Number uint32
	_      uint32
}

type registerRequest struct {
	_          structs.HostLayout
	Attributes uint32 `c:"mr_attrs"`
	_          uint32
}

// syncDMA has a write to the region wait for the adapter's earlier ones, so that
// a CQE cannot overtake its message.
const syncDMA = 1 << 0

type createCQRequest struct {
	_             structs.HostLayout
	Key           uint32 `c:"lkey"`
	PD            uint32 `c:"pdn"`
	ArmPage       uint64 `c:"arm_db_page"`
	ConsumedPage  uint64 `c:"set_db_page"`
	ArmIndex      uint32 `c:"arm_db_index"`
	ConsumedIndex uint32 `c:"set_db_index"`
}

type resizeCQRequest struct {
	_   structs.HostLayout
	Key uint32 `c:"lkey"`
	_   uint32
}

type createSRQRequest struct {
	_     structs.HostLayout
	Key   uint32 `c:"lkey"`
	Index uint32 `c:"db_index"`
	Page  uint64 `c:"db_page"`
}

// createQPRequest says nothing of the rings' shapes. The kernel works them out
// from the generic capacities, so we must come to the same result.
type createQPRequest struct {
	_         structs.HostLayout
	Key       uint32 `c:"lkey"`
	_         uint32
	SendPage  uint64 `c:"sq_db_page"`
	RecvPage  uint64 `c:"rq_db_page"`
	SendIndex uint32 `c:"sq_db_index"`
	RecvIndex uint32 `c:"rq_db_index"`
}
