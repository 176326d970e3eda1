package mthca

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	emulated "github.com/rdmaconn/rdmaconn/internal/emulator/mthca"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

func errorOf[Result any](_ Result, err error) error { return err }

func TestWhatCannotBeMadeIsNamed(t *testing.T) {
	onEachKind(t, func(r *rig) {
		raw, xrc := r.qpRequest(modest), r.srqRequest()
		raw.QPType, xrc.XRC = uverbs.QPTypeRawPacket, &driver.XRCTarget{}
		require.ErrorIs(r, errorOf(r.CreateQP(raw)), driver.ErrNotOffered)
		require.ErrorIs(r, errorOf(r.CreateSRQ(xrc)), driver.ErrNotOffered)
		require.ErrorIs(r, errorOf(r.CreateCQ(driver.CQRequest{Timestamps: true})), driver.ErrNotOffered)

		for _, caps := range []uverbs.QPCaps{{MaxSendWR: 1<<16 + 1}, {MaxSendSGE: 62}, {MaxRecvSGE: 63}, {MaxInlineData: 973}} {
			require.ErrorIs(r, errorOf(r.CreateQP(r.qpRequest(caps))), driver.ErrInvalid)
		}
		require.ErrorContains(r, r.cq.Resize(maxCQEntries+1), "1 to 131072")
	})
}

// The rig checks at its end that nothing is left.
func TestFailedCommandsLeakNothing(t *testing.T) {
	onEachKind(t, func(r *rig) {
		for command, run := range map[uverbs.Command]func() error{
			uverbs.CmdCreateCQ:  func() error { return errorOf(r.CreateCQ(cqRequest)) },
			uverbs.CmdCreateQP:  func() error { return errorOf(r.CreateQP(r.qpRequest(modest))) },
			uverbs.CmdCreateSRQ: func() error { return errorOf(r.CreateSRQ(r.srqRequest())) },
			uverbs.CmdResizeCQ:  func() error { return r.cq.Resize(100) },
		} {
			for _, failing := range []uverbs.Command{uverbs.CmdRegMR, command} {
				r.host.Refuse(failing, syscall.EIO)
				require.ErrorIs(r, run(), syscall.EIO)
				r.host.Refuse(failing, nil)
			}
		}
		if r.memFree {
			assert.EqualValues(r, 1, r.newQP().memory.records[sendRecord].index, "the first is the CQ's")
		}
	})
}

// A generousFile grants a queue pair more than its rings hold.
type generousFile struct {
	uverbs.DeviceFile
	grant func(*uverbs.QPCaps)
}

func (f generousFile) Command(cmd uverbs.Command, request, response []byte, private uverbs.Private) error {
	err := f.DeviceFile.Command(cmd, request, response, private)
	if cmd == uverbs.CmdCreateQP {
		f.grant(&uverbs.View[uverbs.CreateQPResponse](response).QPCaps)
	}
	return err
}

func TestAGrantBeyondTheRingsIsRefused(t *testing.T) {
	onEachKind(t, func(r *rig) {
		file := r.file.DeviceFile
		for _, grant := range []func(*uverbs.QPCaps){
			func(c *uverbs.QPCaps) { c.MaxSendWR++ }, func(c *uverbs.QPCaps) { c.MaxRecvWR++ },
			func(c *uverbs.QPCaps) { c.MaxSendSGE++ }, func(c *uverbs.QPCaps) { c.MaxRecvSGE++ },
			func(c *uverbs.QPCaps) { c.MaxInlineData++ },
		} {
			r.file.DeviceFile = generousFile{file, grant}
			require.ErrorContains(r, errorOf(r.CreateQP(r.qpRequest(modest))), "does not fit")
		}
	})
}

func TestRecordsFillTheTableFromBothEnds(t *testing.T) {
	table := recordTable{kernel: newRig(t, emulated.NewArbel()).host, pageLimit: 5}
	defer func() { require.NoError(t, table.close()) }()
	var last record
	for index := range uint32(2 * recordsInPage) {
		var err error
		last, err = table.take(recordReceives)
		require.NoError(t, err)
		require.Equal(t, 5*recordsInPage-1-index, last.index)
		require.Equal(t, last.page+uint64(last.index%recordsInPage*recordSize), uverbs.Address(uverbs.Bytes(last.recordWords)))
	}
	first, err := table.take(recordSends)
	require.NoError(t, err)
	assert.Zero(t, first.index)
	require.ErrorContains(t, errorOf(table.take(recordShared)), "all 3 pages of doorbell records are in use")

	last.publishBoth(1, 2)
	table.release(last)
	again, err := table.take(recordShared)
	require.NoError(t, err)
	assert.Equal(t, last.index, again.index)
	assert.Zero(t, *again.recordWords)
}

func TestTavorKeepsVectorsInPagesThatGoWithTheLast(t *testing.T) {
	r := newRig(t, emulated.NewTavor())
	before, vectors := r.host.Usage(), map[driver.AddressVector]driver.AH{}
	for lid := range uint16(pageSize/vectorSize + 1) {
		ah, err := r.CreateAH(r.pd, driver.Path{AHAttr: uverbs.AHAttr{PortNum: 1, DLID: 1 + lid}})
		require.NoError(t, err)
		require.NotContains(t, vectors, ah.Vector)
		vectors[ah.Vector] = ah
	}
	assert.EqualValues(t, 2*pageSize, r.host.Usage().PinnedBytes-before.PinnedBytes)
	for _, ah := range vectors {
		require.NoError(t, ah.Release())
	}
	assert.Equal(t, before, r.host.Usage())
}

func TestOnlyARateBelowThePortsThrottles(t *testing.T) {
	r := newRig(t, emulated.NewArbel()) // at 10 Gb/s
	const gbps2point5, gbps10, gbps5, gbps20, gbps100 = 2, 3, 5, 6, 16
	for rate, want := range map[uint8]uint8{0: 0x30, gbps2point5: 0x31, gbps5: 0x31, gbps10: 0x30, gbps20: 0x30, gbps100: 0x30} {
		ah, err := r.CreateAH(r.pd, driver.Path{AHAttr: uverbs.AHAttr{PortNum: 1, DLID: 1, StaticRate: rate}})
		require.NoError(t, err)
		assert.Equal(t, want, ah.Vector[10], "rate %d", rate)
	}
}
