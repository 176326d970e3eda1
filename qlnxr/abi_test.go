package qlnxr

import (
	"testing"

	"github.com/rdmaconn/rdmaconn/internal/testutil/abitest"
)

func TestLayoutsMatchTheKernelHeaders(t *testing.T) {
	abitest.Check(t, abitest.ABI{
		Headers: []string{"rdma/qedr-abi.h"},
		Structs: []abitest.Struct{
			abitest.Is[contextRequest]("qedr_alloc_ucontext_req"),
			abitest.Is[contextResponse]("qedr_alloc_ucontext_resp"),
			abitest.Is[allocPDResponse]("qedr_alloc_pd_uresp"),
			abitest.Is[extent]("qedr_create_cq_ureq"),
			abitest.Is[createCQResponse]("qedr_create_cq_uresp"),
			abitest.Is[createQPRequest]("qedr_create_qp_ureq"),
			abitest.Is[createQPResponse]("qedr_create_qp_uresp"),
			abitest.Is[createSRQRequest]("qedr_create_srq_ureq"),
			abitest.Is[createSRQResponse]("qedr_create_srq_uresp"),
		},
		// TestFreeBSDReplies gives the second its bytes.
		Fragments: []string{"contextLimits", "freeBSDContextResponse"},
		Constants: map[string]uint64{
			"QEDR_ABI_VERSION":             abiLinux,
			"QEDR_ALLOC_UCTX_EDPM_MODE":    wantEDPMMode,
			"QEDR_ALLOC_UCTX_DB_REC":       wantRecovery,
			"QEDR_SUPPORT_DPM_SIZES":       wantDPMSizes,
			"QEDR_DPM_TYPE_ROCE_ENHANCED":  offerRoCEEnhanced,
			"QEDR_DPM_TYPE_ROCE_LEGACY":    offerRoCELegacy,
			"QEDR_DPM_TYPE_IWARP_LEGACY":   offerIWARPLegacy,
			"QEDR_DPM_TYPE_ROCE_EDPM_MODE": offerEDPMMode,
			"QEDR_DPM_SIZES_SET":           offerSizes,
			"QEDR_LDPM_MAX_SIZE":           defaultLegacyLimit,
		},
	})
}
