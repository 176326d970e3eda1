package rxe

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/testutil/abitest"
)

func TestLayoutsMatchTheKernelHeaders(t *testing.T) {
	abitest.Check(t, abitest.ABI{
		Headers: []string{"rdma/rdma_user_rxe.h", "rdma/ib_user_verbs.h"},
		Structs: []abitest.Struct{
			abitest.Is[mapping]("mminfo"),
			abitest.Is[createQPResponse]("rxe_create_qp_resp"),
			abitest.Is[createSRQResponse]("rxe_create_srq_resp"),
			abitest.Is[createAHResponse]("rxe_create_ah_resp"),
			abitest.Is[ringHeader]("rxe_queue_buf"),
			abitest.Is[payload]("rxe_dma_info"),
			abitest.Is[segment]("rxe_sge"),
			abitest.Is[sendSlot]("rxe_send_wqe"),
			abitest.Is[recvSlot]("rxe_recv_wqe"),
		},
		Constants: map[string]uint64{
			"sizeof(struct rxe_create_cq_resp)":                                                      uint64(len(uverbs.Bytes(&mapping{}))),
			"sizeof(struct rxe_modify_srq_cmd)":                                                      8,
			"offsetof(struct rxe_send_wr, wr.rdma.rkey) - offsetof(struct rxe_send_wr, wr)":          uint64(unsafe.Offsetof(rdmaTarget{}.Rkey)),
			"offsetof(struct rxe_send_wr, wr.atomic.compare_add) - offsetof(struct rxe_send_wr, wr)": uint64(unsafe.Offsetof(atomicTarget{}.CompareAdd)),
			"offsetof(struct rxe_send_wr, wr.atomic.swap) - offsetof(struct rxe_send_wr, wr)":        uint64(unsafe.Offsetof(atomicTarget{}.Swap)),
			"offsetof(struct rxe_send_wr, wr.atomic.rkey) - offsetof(struct rxe_send_wr, wr)":        uint64(unsafe.Offsetof(atomicTarget{}.Rkey)),
			"offsetof(struct rxe_send_wr, wr.ud.remote_qkey) - offsetof(struct rxe_send_wr, wr)":     uint64(unsafe.Offsetof(datagramTarget{}.RemoteQkey)),
			"offsetof(struct rxe_send_wr, wr.ud.ah_num) - offsetof(struct rxe_send_wr, wr)":          uint64(unsafe.Offsetof(datagramTarget{}.AHNum)),

			"IB_UVERBS_WR_RDMA_WRITE":           uint64(driver.OpWrite),
			"IB_UVERBS_WR_RDMA_WRITE_WITH_IMM":  uint64(driver.OpWriteImmediate),
			"IB_UVERBS_WR_SEND":                 uint64(driver.OpSend),
			"IB_UVERBS_WR_SEND_WITH_IMM":        uint64(driver.OpSendImmediate),
			"IB_UVERBS_WR_RDMA_READ":            uint64(driver.OpRead),
			"IB_UVERBS_WR_ATOMIC_CMP_AND_SWP":   uint64(driver.OpCompareSwap),
			"IB_UVERBS_WR_ATOMIC_FETCH_AND_ADD": uint64(driver.OpFetchAdd),
			"IB_UVERBS_WR_SEND_WITH_INV":        uint64(driver.OpSendInvalidate),
			"IB_UVERBS_WC_RDMA_READ":            uint64(driver.Read),
			"IB_UVERBS_WC_COMP_SWAP":            uint64(driver.CompareSwapped),
			"IB_UVERBS_WC_FETCH_ADD":            uint64(driver.FetchAdded),
			"IB_UVERBS_WC_BIND_MW":              uint64(driver.Bound),
			"IB_UVERBS_WC_LOCAL_INV":            uint64(driver.LocalInvalidated),
			"IB_UVERBS_WC_SEND":                 uint64(driver.Sent),
			"IB_UVERBS_WC_RDMA_WRITE":           uint64(driver.Written),
		},
	})
}

// ringMemory has room for four slots of 64 bytes, whatever its header claims.
func ringMemory(log2, mask uint32) []byte {
	memory := make([]byte, headerSize+4*64)
	*uverbs.View[ringHeader](memory) = ringHeader{Log2ElemSize: log2, IndexMask: mask}
	return memory
}

func TestRingThatLiesAboutItselfIsRefused(t *testing.T) {
	for name, memory := range map[string][]byte{
		"no header":       make([]byte, 16),
		"small slots":     ringMemory(5, 3),
		"huge slots":      ringMemory(200, 3),
		"too many slots":  ringMemory(6, 7),
		"every mask bit":  ringMemory(6, 0xffffffff),
		"mask with holes": ringMemory(6, 2),
	} {
		_, err := newRing(memory, wcSize)
		assert.ErrorContains(t, err, "a ring of", name)
	}
}

func TestPostStopsAtAFullRingOnEveryLap(t *testing.T) {
	r, err := newRing(ringMemory(6, 3), recvSlotSize)
	require.NoError(t, err)
	q := qp{recv: r}

	for lap := range driver.RequestID(5) {
		posted, err := q.PostRecv([]driver.RecvRequest{{ID: lap}, {ID: lap + 1}, {ID: lap + 2}, {ID: lap + 3}})
		require.ErrorIs(t, err, driver.ErrQueueFull)
		require.Equal(t, 3, posted)

		first, count := r.filled() // as the kernel would
		require.Equal(t, 3, count)
		for i := range uint32(count) {
			assert.EqualValues(t, lap+driver.RequestID(i), uverbs.View[recvSlot](r.slot(first+i)).ID)
		}
		r.consume(first + 3)
	}
}

func TestPollStaysInsideTheRingWhateverTheKernelStores(t *testing.T) {
	r, err := newRing(ringMemory(6, 3), wcSize)
	require.NoError(t, err)
	*r.header = ringHeader{Log2ElemSize: 30, IndexMask: 0xffffffff, ProducerIndex: 0xfffffffe}

	count, err := (&cq{ring: r}).Poll(make([]driver.Completion, 16))
	require.NoError(t, err)
	assert.Equal(t, 2, count)
}
