package mlx

import (
	"strings"
	"testing"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/testutil/abitest"
)

func TestBothFamiliesHaveTheseLayouts(t *testing.T) {
	syndromes := map[driver.Status]uint64{}
	for syndrome, status := range statuses {
		syndromes[status] = uint64(syndrome)
	}
	for _, family := range []string{"mlx4", "mlx5"} {
		constants := map[string]uint64{"sizeof(struct " + family + "_wqe_data_seg)": Unit}
		prefix := strings.ToUpper(family) + "_"
		constants[prefix+"INLINE_SEG"], constants[prefix+"INVALID_LKEY"] = InlineBit, EndKey
		for name, op := range map[string]Opcode{
			"SEND": OpSend, "SEND_IMM": OpSendImmediate, "SEND_INVAL": OpSendInvalidate,
			"RDMA_WRITE": OpWrite, "RDMA_WRITE_IMM": OpWriteImmediate, "RDMA_READ": OpRead,
			"ATOMIC_CS": OpCompareSwap, "ATOMIC_FA": OpFetchAdd, "LOCAL_INVAL": OpLocalInvalidate,
		} {
			constants[prefix+"OPCODE_"+name] = uint64(op)
		}
		for name, status := range map[string]driver.Status{
			"LOCAL_LENGTH": driver.LocalLengthError, "LOCAL_QP_OP": driver.LocalOperationError,
			"LOCAL_PROT": driver.LocalProtectionError, "WR_FLUSH": driver.Flushed, "MW_BIND": driver.BindError,
			"BAD_RESP": driver.BadResponse, "LOCAL_ACCESS": driver.LocalAccessError,
			"REMOTE_INVAL_REQ": driver.RemoteInvalidRequest, "REMOTE_ACCESS": driver.RemoteAccessError,
			"REMOTE_OP": driver.RemoteOperationError, "TRANSPORT_RETRY_EXC": driver.RetriesExceeded,
			"RNR_RETRY_EXC": driver.RNRRetriesExceeded, "REMOTE_ABORTED": driver.RemoteAborted,
		} {
			constants[prefix+"CQE_SYNDROME_"+name+"_ERR"] = syndromes[status]
		}
		abitest.Check(t, abitest.ABI{
			Headers:   []string{"infiniband/" + family + "dv.h"},
			Constants: constants,
			Structs: []abitest.Struct{
				abitest.Is[RemoteSegment](family + "_wqe_raddr_seg"),
				abitest.Is[AtomicSegment](family + "_wqe_atomic_seg"),
				abitest.Is[DataSegment](family + "_wqe_data_seg"),
				abitest.Is[linkSegment](family + "_wqe_srq_next_seg"),
			},
		})
	}
}
