package mlx4

import (
	"structs"

	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// The layouts in this file are those of <rdma/mlx4-abi.h>: the driver's part of
// each command, in the processor's byte order.

// The kernel offers the older ABI when the adapter needs none of the
// capabilities that the newer one announces.
const (
	abiWithoutCaps = 3
	abiWithCaps    = 4
)

// capLargeCQE says that a contextResponse's CQESize counts.
const capLargeCQE = 1 << 0

// Pages of the device file.
const (
	doorbellPage  = 0 // the user access region (UAR), uncached
	blueFlamePage = 1 // write-combined
)

type contextResponse struct {
	_         structs.HostLayout
	DevCaps   uint32
	_         uint32
	BFRegSize uint16
	_         uint16
	CQESize   uint32
}

type oldContextResponse struct {
	_         structs.HostLayout
	_         uint32
	BFRegSize uint16
	_         uint16
}

// numberResponse gives the adapter's number for a new PD, CQ or SRQ.
type numberResponse struct {
	_      structs.HostLayout
	Number uint32
	_      uint32
}

// ringRequest says where the ring and the doorbell record of a CQ or SRQ are.
type ringRequest struct {
	_      structs.HostLayout
	Ring   uint64 `c:"buf_addr"`
	Record uint64 `c:"db_addr"`
}

// ringPrivate is the driver's part of the command that makes a CQ or an SRQ.
func ringPrivate(m mlx.Memory, response *numberResponse) uverbs.Private {
	request := ringRequest{Ring: uverbs.Address(m.Rings), Record: m.RecordAddress()}
	return uverbs.Private{Request: uverbs.Bytes(&request), Response: uverbs.Bytes(response)}
}

type resizeCQRequest struct {
	_    structs.HostLayout
	Ring uint64 `c:"buf_addr"`
}

// createQPRequest describes only the send ring. The kernel works out the
// receive ring from the generic capacities, so we must come to the same result.
type createQPRequest struct {
	_             structs.HostLayout
	Rings         uint64 `c:"buf_addr"`
	Record        uint64 `c:"db_addr"`
	LogSendSlots  uint8  `c:"log_sq_bb_count"`
	LogSendStride uint8  `c:"log_sq_stride"`
	_             [6]uint8
}
