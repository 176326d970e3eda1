package mthca

import (
	"testing"

	"github.com/rdmaconn/rdmaconn/internal/testutil/abitest"
)

// No public header has the adapter's own layouts. The vendor comparison covers those.
func TestLayoutsMatchTheHeaders(t *testing.T) {
	abitest.Check(t, abitest.ABI{
		Headers: []string{"rdma/mthca-abi.h", "infiniband/opcode.h"},
		Constants: map[string]uint64{
			"MTHCA_UVERBS_ABI_VERSION": abiVersion,
			"MTHCA_MR_DMASYNC":         syncDMA,

			"IBV_OPCODE_SEND_LAST_WITH_IMMEDIATE":       sendLastWithImmediate,
			"IBV_OPCODE_SEND_ONLY_WITH_IMMEDIATE":       sendOnlyWithImmediate,
			"IBV_OPCODE_RDMA_WRITE_LAST_WITH_IMMEDIATE": writeLastWithImmediate,
			"IBV_OPCODE_RDMA_WRITE_ONLY_WITH_IMMEDIATE": writeOnlyWithImmediate,
		},
		Structs: []abitest.Struct{
			abitest.Is[contextResponse]("mthca_alloc_ucontext_resp"),
			abitest.Is[numberResponse]("mthca_alloc_pd_resp").Naming("Number", "pdn"),
			abitest.Is[numberResponse]("mthca_create_cq_resp").Naming("Number", "cqn"),
			abitest.Is[numberResponse]("mthca_create_srq_resp").Naming("Number", "srqn"),
			abitest.Is[registerRequest]("mthca_reg_mr"),
			abitest.Is[createCQRequest]("mthca_create_cq"),
			abitest.Is[resizeCQRequest]("mthca_resize_cq"),
			abitest.Is[createSRQRequest]("mthca_create_srq"),
			abitest.Is[createQPRequest]("mthca_create_qp"),
		},
	})
}
