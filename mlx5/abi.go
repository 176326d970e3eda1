package mlx5

import "structs"

// The layouts in this file are those of <rdma/mlx5-abi.h>: the driver's part of
// each command, in the processor's byte order. The kernel refuses a request in
// which a field that we leave blank is not zero.

const abiVersion = 1

type contextRequest struct {
	_                  structs.HostLayout
	Registers          uint32 `c:"total_num_bfregs"`
	DedicatedRegisters uint32 `c:"num_low_latency_bfregs"`
	_                  [2]uint32
	MaxCQEVersion      uint8
	_                  [7]uint8
	LibCaps            uint64
}

// capSmallUARs says that we can find several UARs in a page of over 4 KiB.
const capSmallUARs = 1 << 0

type contextResponse struct {
	_ structs.HostLayout
	_ uint32
	// RegisterSize is 0 where stores are not combined, as in many virtual machines.
	RegisterSize  uint32 `c:"bf_reg_size"`
	Registers     uint32 `c:"tot_bfregs"`
	CacheLineSize uint32
	MaxSendWQE    uint16 `c:"max_sq_desc_sz"`
	MaxRecvWQE    uint16 `c:"max_rq_desc_sz"`
	MaxSendBlocks uint32 `c:"max_send_wqebb"`
	MaxReceives   uint32 `c:"max_recv_wr"`
	MaxSRQSlots   uint32 `c:"max_srq_recv_wr"`
	_             [3]uint32
	CQEVersion    uint8
	_             [3]uint8
	_             uint64
	_             uint32
	UARsPerPage   uint32 `c:"num_uars_per_page"`
	_             [2]uint32
}

type pdResponse struct {
	_      structs.HostLayout
	Number uint32 `c:"pdn"`
}

// numberResponse gives the adapter's number for a new CQ or SRQ.
type numberResponse struct {
	_      structs.HostLayout
	Number uint32
	_      uint32
}

type createCQRequest struct {
	_       structs.HostLayout
	Ring    uint64 `c:"buf_addr"`
	Record  uint64 `c:"db_addr"`
	CQESize uint32
	_       [3]uint32
}

type resizeCQRequest struct {
	_       structs.HostLayout
	Ring    uint64 `c:"buf_addr"`
	CQESize uint16
	_       [3]uint16
}

type createSRQRequest struct {
	_      structs.HostLayout
	Ring   uint64 `c:"buf_addr"`
	Record uint64 `c:"db_addr"`
	_      [4]uint32
}

// createQPRequest has no flags. In particular, it does not let the adapter put a
// small message into its CQE: we would have to copy it through an address that
// nobody has checked against a key.
type createQPRequest struct {
	_             structs.HostLayout
	Rings         uint64 `c:"buf_addr"` // the receive ring, then the send ring
	Record        uint64 `c:"db_addr"`
	SendBlocks    uint32 `c:"sq_wqe_count"`
	RecvSlots     uint32 `c:"rq_wqe_count"`
	LogRecvStride uint32 `c:"rq_wqe_shift"`
	_             uint32
	UserIndex     uint32 `c:"uidx"`
	_             [5]uint32
}

type createQPResponse struct {
	_        structs.HostLayout
	Register uint32 `c:"bfreg_index"`
	_        [9]uint32
}

type createAHResponse struct {
	_   structs.HostLayout
	_   uint32
	MAC [6]byte `c:"dmac"`
	_   [6]byte
}
