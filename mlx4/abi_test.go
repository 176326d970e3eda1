package mlx4

import (
	"testing"

	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/testutil/abitest"
)

func TestLayoutsMatchTheHeaders(t *testing.T) {
	constants := map[string]uint64{
		"MLX4_IB_UVERBS_NO_DEV_CAPS_ABI_VERSION": abiWithoutCaps,
		"MLX4_IB_UVERBS_ABI_VERSION":             abiWithCaps,
		"MLX4_USER_DEV_CAP_LARGE_CQE":            capLargeCQE,
		"IBV_DEVICE_UD_IP_CSUM":                  capDatagramChecksum,
		"IBV_DEVICE_RAW_IP_CSUM":                 capRawChecksum,

		"MLX4_SEND_DOORBELL":     sendDoorbell,
		"MLX4_CQ_DOORBELL":       cqDoorbell,
		"MLX4_CQ_DB_REQ_NOT_SOL": armSolicited,
		"MLX4_CQ_DB_REQ_NOT":     armAny,

		"MLX4_WQE_CTRL_SOLICIT":   flagSolicited,
		"MLX4_WQE_CTRL_CQ_UPDATE": flagCompletion,
		"MLX4_WQE_CTRL_FENCE":     fenceBit,
		"MLX4_INLINE_ALIGN":       line,

		"MLX4_CQE_OWNER_MASK":          uint64(cqeOddLap),
		"MLX4_CQE_IS_SEND_MASK":        uint64(cqeSend),
		"MLX4_CQE_STATUS_IPV4_CSUM_OK": checksumsGood,

		"sizeof(struct mlx4_cqe)":                   cqeSize,
		"sizeof(struct mlx4_wqe_ctrl_seg)":          controlSize,
		"sizeof(struct mlx4_wqe_raddr_seg)":         remoteSize,
		"sizeof(struct mlx4_wqe_atomic_seg)":        atomicSize,
		"sizeof(struct mlx4_wqe_datagram_seg)":      datagramSize,
		"sizeof(struct mlx4_wqe_data_seg)":          dataSize,
		"sizeof(struct mlx4_wqe_srq_next_seg)":      linkSize,
		"sizeof(struct mlx4_wqe_inline_seg)":        inlineHeaderSize,
		"offsetof(struct mlx4_err_cqe, vendor_err)": 26,
	}
	for name, op := range map[string]mlx.Opcode{
		"OPCODE_BIND_MW": mlx.OpBindWindow, "OPCODE_LOCAL_INVAL": mlx.OpLocalInvalidate,
		"RECV_OPCODE_SEND": opReceived, "RECV_OPCODE_SEND_IMM": opReceivedImmediate,
		"RECV_OPCODE_SEND_INVAL": opReceivedInvalidate, "RECV_OPCODE_RDMA_WRITE_IMM": opReceivedWrite,
		"CQE_OPCODE_ERROR": opFailed, "CQE_OPCODE_RESIZE": opResized,
	} {
		constants["MLX4_"+name] = uint64(op)
	}

	abitest.Check(t, abitest.ABI{
		Headers:   []string{"rdma/mlx4-abi.h", "infiniband/mlx4dv.h"},
		Constants: constants,
		Structs: []abitest.Struct{
			abitest.Is[contextResponse]("mlx4_ib_alloc_ucontext_resp"),
			abitest.Is[oldContextResponse]("mlx4_ib_alloc_ucontext_resp_v3"),
			abitest.Is[numberResponse]("mlx4_ib_alloc_pd_resp").Naming("Number", "pdn"),
			abitest.Is[numberResponse]("mlx4_ib_create_cq_resp").Naming("Number", "cqn"),
			abitest.Is[numberResponse]("mlx4_ib_create_srq_resp").Naming("Number", "srqn"),
			abitest.Is[ringRequest]("mlx4_ib_create_cq"),
			abitest.Is[ringRequest]("mlx4_ib_create_srq"),
			abitest.Is[resizeCQRequest]("mlx4_ib_resize_cq"),
			abitest.Is[createQPRequest]("mlx4_ib_create_qp"),

			abitest.Is[controlSegment]("mlx4_wqe_ctrl_seg"),
			abitest.Is[datagramSegment]("mlx4_wqe_datagram_seg"),
			abitest.Is[cqe]("mlx4_cqe"),
		},
	})
}
