package siw

import (
	"slices"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/testutil/abitest"
)

func TestLayoutsMatchTheKernelHeaders(t *testing.T) {
	const control = uint64(unsafe.Offsetof(head{}.Control))
	numberOf := func(status driver.Status) uint64 { return uint64(slices.Index(statuses[:], status)) }
	abitest.Check(t, abitest.ABI{
		Headers: []string{"rdma/siw-abi.h", "rdma/ib_user_ioctl_verbs.h"},
		Structs: []abitest.Struct{
			abitest.Is[contextResponse]("siw_uresp_alloc_ctx"),
			abitest.Is[regMRRequest]("siw_ureq_reg_mr"),
			abitest.Is[regMRResponse]("siw_uresp_reg_mr"),
			abitest.Is[createCQResponse]("siw_uresp_create_cq"),
			abitest.Is[createQPResponse]("siw_uresp_create_qp"),
			abitest.Is[createSRQResponse]("siw_uresp_create_srq"),
			abitest.Is[segment]("siw_sge"),
			abitest.Is[sendSlot]("siw_sqe"),
			abitest.Is[recvSlot]("siw_rqe"),
			abitest.Is[completionSlot]("siw_cqe"),
			abitest.Is[notification]("siw_cq_ctrl"),
		},
		Constants: map[string]uint64{
			"offsetof(struct siw_sqe, flags)":   control,
			"offsetof(struct siw_sqe, num_sge)": control + segmentCountShift/8,
			"offsetof(struct siw_sqe, opcode)":  control + requestOpcodeShift/8,
			"offsetof(struct siw_rqe, flags)":   control,
			"offsetof(struct siw_rqe, num_sge)": control + segmentCountShift/8,
			"offsetof(struct siw_cqe, flags)":   control,
			"offsetof(struct siw_cqe, opcode)":  control + completionOpcodeShift/8,
			"offsetof(struct siw_cqe, status)":  control + statusShift/8,

			"RDMA_DRIVER_SIW":            uint64(backend.Driver),
			"SIW_ABI_VERSION":            uint64(backend.MaxABI),
			"SIW_MAX_INLINE":             maxInline,
			"SIW_NOTIFY_NEXT_COMPLETION": notifyNext,
			"SIW_WQE_VALID":              flagValid,
			"SIW_WQE_INLINE":             flagInline,
			"SIW_WQE_SIGNALLED":          flagSignaled,
			"SIW_WQE_SOLICITED":          flagSolicited,
			"SIW_WQE_READ_FENCE":         flagFence,
			"SIW_OP_WRITE":               uint64(opWrite),
			"SIW_OP_READ":                uint64(opRead),
			"SIW_OP_SEND":                uint64(opSend),
			"SIW_OP_SEND_REMOTE_INV":     uint64(opSendInvalidate),
			"SIW_OP_RECEIVE":             uint64(opReceive),
			"SIW_WC_SUCCESS":             numberOf(driver.Success),
			"SIW_WC_LOC_LEN_ERR":         numberOf(driver.LocalLengthError),
			"SIW_WC_LOC_PROT_ERR":        numberOf(driver.LocalProtectionError),
			"SIW_WC_LOC_QP_OP_ERR":       numberOf(driver.LocalOperationError),
			"SIW_WC_WR_FLUSH_ERR":        numberOf(driver.Flushed),
			"SIW_WC_BAD_RESP_ERR":        numberOf(driver.BadResponse),
			"SIW_WC_LOC_ACCESS_ERR":      numberOf(driver.LocalAccessError),
			"SIW_WC_REM_ACCESS_ERR":      numberOf(driver.RemoteAccessError),
			"SIW_WC_REM_INV_REQ_ERR":     numberOf(driver.RemoteInvalidRequest),
			"SIW_WC_GENERAL_ERR":         numberOf(driver.GeneralError),
			"SIW_NUM_WC_STATUS":          uint64(len(statuses)),
		},
	})
}

func ringOf(slots uint32, slotSize int) ring {
	return ring{memory: make([]byte, int(slots)*slotSize), slotSize: slotSize, slots: slots}
}

func TestDoorbellRingsUnlessTheKernelIsStillFetching(t *testing.T) {
	rung, answer := 0, error(nil)
	q := qp{send: ringOf(4, sendSlotSize), doorbell: func() error { rung++; return answer }}
	post := func(count int) (int, error) { return q.PostSend(make([]driver.SendRequest, count)) }

	for range 2 {
		_, err := post(1)
		require.NoError(t, err)
		require.Equal(t, 1, rung)
	}
	clear(q.send.memory) // the kernel has fetched both

	posted, err := post(5)
	require.ErrorIs(t, err, driver.ErrQueueFull)
	assert.Equal(t, 4, posted)
	assert.Equal(t, 2, rung, "the slot before a batch that fills the ring is the batch's own")

	clear(q.send.memory)
	answer = syscall.ENOTCONN
	for range 2 {
		_, err := post(1)
		require.NoError(t, err)
	}
	assert.Equal(t, 4, rung, "a doorbell that was refused has not set the kernel to work")
}

func TestRequestThatWouldJamTheQueueIsRefused(t *testing.T) {
	for name, request := range map[string]driver.SendRequest{
		"immediate":         {Op: driver.OpWriteImmediate},
		"atomic":            {Op: driver.OpFetchAdd},
		"fenced read":       {Op: driver.OpRead, Flags: driver.Fence},
		"scattered read":    {Op: driver.OpRead, Segments: make([]driver.Segment, 2)},
		"inline invalidate": {Op: driver.OpSendInvalidate, Inline: []byte{1}},
	} {
		q := qp{send: ringOf(1, sendSlotSize)}
		_, err := q.PostSend([]driver.SendRequest{request})
		require.ErrorIs(t, err, driver.ErrNotOffered, name)
		assert.Equal(t, make([]byte, sendSlotSize), q.send.memory, name)
	}
}

func TestCompletionThatMakesNoSenseIsReportedAndPassed(t *testing.T) {
	c := cq{ring: ringOf(4, completionSlotSize)}
	for i, control := range []uint32{99 << statusShift, 99 << completionOpcodeShift, uint32(opReceive) << completionOpcodeShift} {
		*controlOf(c.ring.slot(uint32(i))) = control | flagValid
	}
	completions := make([]driver.Completion, 4)
	for range 2 {
		_, err := c.Poll(completions)
		require.ErrorIs(t, err, driver.ErrBadCompletion)
	}
	count, err := c.Poll(completions)
	require.NoError(t, err)
	assert.Equal(t, []driver.Completion{{Kind: driver.Received}}, completions[:count])
}
