//go:build linux && (amd64 || arm64)

package ibverbs

import (
	"testing"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/testutil/abitest"
)

func TestLayoutsMatchTheHeader(t *testing.T) {
	const inUnion = " - offsetof(struct ibv_send_wr, wr)"
	abitest.Check(t, abitest.ABI{
		Headers: []string{"infiniband/verbs.h"},
		Structs: []abitest.Struct{
			abitest.Starts[ibvDevice]("ibv_device"),
			abitest.Starts[ibvContext]("ibv_context"),
			abitest.Starts[ibvPD]("ibv_pd"),
			abitest.Starts[ibvMR]("ibv_mr"),
			abitest.Starts[ibvAH]("ibv_ah"),
			abitest.Starts[ibvCompChannel]("ibv_comp_channel"),
			abitest.Starts[ibvCQ]("ibv_cq"),
			abitest.Starts[ibvQP]("ibv_qp"),
			abitest.Starts[ibvSRQ]("ibv_srq"),
			abitest.Starts[ibvPortAttr]("ibv_port_attr"),
			abitest.Is[ibvDeviceAttr]("ibv_device_attr"),
			abitest.Is[ibvAsyncEvent]("ibv_async_event"),
			abitest.Is[ibvAHAttr]("ibv_ah_attr"),
			abitest.Is[uverbs.QPCaps]("ibv_qp_cap"),
			abitest.Is[ibvQPInitAttr]("ibv_qp_init_attr"),
			abitest.Is[ibvQPAttr]("ibv_qp_attr"),
			abitest.Is[ibvSRQAttr]("ibv_srq_attr"),
			abitest.Is[ibvSRQInitAttr]("ibv_srq_init_attr"),
			abitest.Is[ibvSGE]("ibv_sge"),
			abitest.Is[ibvRecvWR]("ibv_recv_wr"),
			abitest.Is[ibvSendWR]("ibv_send_wr"),
			abitest.Is[ibvWC]("ibv_wc"),
		},
		Constants: map[string]uint64{
			"offsetof(struct ibv_send_wr, wr.rdma.rkey)" + inUnion:          8,
			"offsetof(struct ibv_send_wr, wr.atomic.compare_add)" + inUnion: 8,
			"offsetof(struct ibv_send_wr, wr.atomic.swap)" + inUnion:        16,
			"offsetof(struct ibv_send_wr, wr.atomic.rkey)" + inUnion:        24,
			"offsetof(struct ibv_send_wr, wr.ud.remote_qpn)" + inUnion:      8,
			"offsetof(struct ibv_send_wr, wr.ud.remote_qkey)" + inUnion:     12,

			"IBV_SEND_INLINE":   uint64(sendInline),
			"IBV_WC_GRH":        wcWithGRH,
			"IBV_WC_WITH_IMM":   wcWithImm,
			"IBV_WC_IP_CSUM_OK": wcChecksumOK,
			"IBV_WC_WITH_INV":   wcWithInvalidate,

			"IBV_EVENT_CQ_ERR":              eventCQError,
			"IBV_EVENT_QP_FATAL":            eventQPFatal,
			"IBV_EVENT_PATH_MIG_ERR":        eventPathMigError,
			"IBV_EVENT_SRQ_ERR":             eventSRQError,
			"IBV_EVENT_SRQ_LIMIT_REACHED":   eventSRQLimit,
			"IBV_EVENT_QP_LAST_WQE_REACHED": eventLastWQEReached,

			// These cross the bridge as the kernel's numbers. The last of each kind stands for the rest.
			"IBV_WR_SEND_WITH_INV":      uint64(driver.OpSendInvalidate),
			"IBV_SEND_SOLICITED":        uint64(driver.Solicited),
			"IBV_WC_GENERAL_ERR":        uint64(driver.GeneralError),
			"IBV_WC_LOCAL_INV":          uint64(driver.LocalInvalidated),
			"IBV_WC_RECV_RDMA_WITH_IMM": uint64(driver.ReceivedWrite),
			"IBV_QPT_RAW_PACKET":        uint64(uverbs.QPTypeRawPacket),
			"IBV_QPS_ERR":               uint64(uverbs.QPError),
			"IBV_MIG_ARMED":             uint64(uverbs.MigArmed),
			"IBV_QP_DEST_QPN":           uverbs.QPAttrDestQPNum,
			"IBV_SRQ_LIMIT":             uverbs.SRQAttrLimit,
			"IBV_PORT_ACTIVE":           uverbs.PortActive,
			"IBV_LINK_LAYER_ETHERNET":   uverbs.LinkEthernet,
			"IBV_QPF_GRH_REQUIRED":      uverbs.PortNeedsGRH,
		},
	})
}
