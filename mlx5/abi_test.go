package mlx5

import (
	"testing"
	"unsafe"

	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/testutil/abitest"
)

func TestLayoutsMatchTheHeaders(t *testing.T) {
	constants := map[string]uint64{
		"RDMA_DRIVER_MLX5":           uint64(uverbs.DriverMLX5),
		"MLX5_IB_UVERBS_ABI_VERSION": abiVersion,
		"MLX5_LIB_CAP_4K_UAR":        capSmallUARs,
		"MLX5_IB_MMAP_REGULAR_PAGE":  0, // so a page's offset is only its number

		"MLX5_CQ_DOORBELL":       cqDoorbell,
		"MLX5_CQ_DB_REQ_NOT_SOL": armSolicited,
		"MLX5_CQ_DB_REQ_NOT":     0,
		"MLX5_RCV_DBR":           mlx.ReceivesPosted,
		"MLX5_SND_DBR":           blocksPosted,

		"MLX5_SEND_WQE_BB":        blockSize,
		"MLX5_WQE_CTRL_SOLICITED": flagSolicited,
		"MLX5_WQE_CTRL_CQ_UPDATE": flagCompletion,
		"MLX5_WQE_CTRL_FENCE":     flagFence,
		"MLX5_EXTENDED_UD_AV":     longVector,

		"MLX5_CQE_OWNER_MASK":                             uint64(cqeOddLap),
		"MLX5_INLINE_SCATTER_32 | MLX5_INLINE_SCATTER_64": uint64(cqeFormat),

		"sizeof(struct mlx5_cqe64)":                      cqeSize,
		"sizeof(struct mlx5_wqe_ctrl_seg)":               uint64(unsafe.Sizeof(controlSegment{})),
		"sizeof(struct mlx5_wqe_raddr_seg)":              remoteSize,
		"sizeof(struct mlx5_wqe_atomic_seg)":             atomicSize,
		"sizeof(struct mlx5_wqe_datagram_seg)":           vectorSize,
		"sizeof(struct mlx5_wqe_inl_data_seg)":           mlx.InlineHeaderSize,
		"offsetof(struct mlx5_wqe_ctrl_seg, fm_ce_se)":   controlSize - 1 - flagsShift/8,
		"offsetof(struct mlx5_err_cqe, vendor_err_synd)": uint64(unsafe.Offsetof(cqe{}.Timestamp)) + 6,
		"offsetof(struct mlx5_err_cqe, syndrome)":        uint64(unsafe.Offsetof(cqe{}.Timestamp)) + 7,
	}
	for name, op := range map[string]cqeOpcode{
		"REQ": opSent, "RESP_WR_IMM": opReceivedWrite, "RESP_SEND": opReceived, "RESP_SEND_IMM": opReceivedImmediate,
		"RESP_SEND_INV": opReceivedInvalidate, "RESIZE_CQ": opResized, "REQ_ERR": opSendFailed,
		"RESP_ERR": opReceiveFailed, "INVALID": opInvalid,
	} {
		constants["MLX5_CQE_"+name] = uint64(op)
	}

	abitest.Check(t, abitest.ABI{
		Headers:   []string{"infiniband/mlx5dv.h", "rdma/mlx5-abi.h", "rdma/ib_user_ioctl_verbs.h"},
		Constants: constants,
		Structs: []abitest.Struct{
			abitest.Is[contextRequest]("mlx5_ib_alloc_ucontext_req_v2"),
			abitest.Is[contextResponse]("mlx5_ib_alloc_ucontext_resp"),
			abitest.Is[pdResponse]("mlx5_ib_alloc_pd_resp"),
			abitest.Is[numberResponse]("mlx5_ib_create_cq_resp").Naming("Number", "cqn"),
			abitest.Is[numberResponse]("mlx5_ib_create_srq_resp").Naming("Number", "srqn"),
			abitest.Is[createCQRequest]("mlx5_ib_create_cq"),
			abitest.Is[resizeCQRequest]("mlx5_ib_resize_cq"),
			abitest.Is[createSRQRequest]("mlx5_ib_create_srq"),
			abitest.Is[createQPRequest]("mlx5_ib_create_qp"),
			abitest.Is[createQPResponse]("mlx5_ib_create_qp_resp"),
			abitest.Is[createAHResponse]("mlx5_ib_create_ah_resp"),

			abitest.Is[addressVector]("mlx5_wqe_av"),
			abitest.Is[cqe]("mlx5_cqe64"),
		},
	})
}
