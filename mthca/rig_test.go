package mthca

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	emulated "github.com/rdmaconn/rdmaconn/internal/emulator/mthca"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A rig is the back end over an emulated kernel, with the test as the adapter: it
// counts the doorbells, and writes the CQEs.
type rig struct {
	*testing.T
	*device
	host *emulator.Host
	pd   driver.PD
	cq   *cq

	rung     int
	produced uint32
}

func onEachKind(t *testing.T, test func(*rig)) {
	t.Run("Tavor", func(t *testing.T) { test(newRig(t, emulated.NewTavor())) })
	t.Run("Arbel", func(t *testing.T) { test(newRig(t, emulated.NewArbel())) })
}

func newRig(t *testing.T, family emulator.Family) *rig {
	host, err := emulator.NewFabric().AddHost(family, netip.MustParseAddr("192.0.2.1"))
	require.NoError(t, err)
	devices, err := host.Devices()
	require.NoError(t, err)
	file, err := host.OpenDevice(devices[0])
	require.NoError(t, err)
	opened, _, err := open(driver.OpenRequest{Kernel: host, File: uverbs.Device{DeviceFile: file}})
	require.NoError(t, err)

	r := &rig{T: t, device: opened.(*device), host: host}
	r.doorbells = mmio.NewPage(r.mapping, func(int, []byte) { r.rung++ })
	r.pd, err = r.AllocPD()
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, r.file.DeallocPD(r.pd.Handle))
		require.NoError(t, r.Close())
		assert.Equal(t, emulator.Usage{Objects: 1}, host.Usage(), "more than the file is left")
		require.NoError(t, file.Close())
	})
	r.cq = r.newCQ()
	return r
}

func keep[Queue interface{ Destroy() error }](queue Queue, err error) func(*rig) Queue {
	return func(r *rig) Queue {
		require.NoError(r, err)
		r.Cleanup(func() { require.NoError(r, queue.Destroy()) })
		return queue
	}
}

var (
	cqRequest = driver.CQRequest{CreateCQRequest: uverbs.CreateCQRequest{CQE: 15, CompChannel: -1}}
	modest    = uverbs.QPCaps{MaxSendWR: 8, MaxRecvWR: 8, MaxSendSGE: 2, MaxRecvSGE: 2, MaxInlineData: 28}
)

func (r *rig) newCQ() *cq { return keep(r.CreateCQ(cqRequest))(r).(*cq) }

func (r *rig) qpRequest(caps uverbs.QPCaps) driver.QPRequest {
	return driver.QPRequest{PD: r.pd, SendCQ: r.cq, RecvCQ: r.cq, CreateQPRequest: uverbs.CreateQPRequest{
		PDHandle: r.pd.Handle, SendCQHandle: r.cq.handle, RecvCQHandle: r.cq.handle, QPType: uverbs.QPTypeRC, QPCaps: caps,
	}}
}

func (r *rig) newQP() *qp { return keep(r.CreateQP(r.qpRequest(modest)))(r).(*qp) }

func (r *rig) srqRequest() driver.SRQRequest {
	return driver.SRQRequest{PD: r.pd, CreateSRQRequest: uverbs.CreateSRQRequest{PDHandle: r.pd.Handle, MaxWR: 3, MaxSGE: 1}}
}

func (r *rig) newSharingQP() *qp {
	request := r.qpRequest(uverbs.QPCaps{MaxSendWR: 1})
	request.SRQ = keep(r.CreateSRQ(r.srqRequest()))(r)
	request.SRQHandle, request.IsSRQ = request.SRQ.Handle(), 1
	return keep(r.CreateQP(request))(r).(*qp)
}

func (r *rig) send(q *qp, ids ...driver.RequestID) {
	var batch []driver.SendRequest
	for _, id := range ids {
		batch = append(batch, driver.SendRequest{ID: id, Op: driver.OpSend})
	}
	_, err := q.PostSend(batch)
	require.NoError(r, err)
}

type receiver interface {
	PostRecv([]driver.RecvRequest) (int, error)
}

func (r *rig) receive(q receiver, ids ...driver.RequestID) {
	for _, id := range ids {
		_, err := q.PostRecv([]driver.RecvRequest{{ID: id}})
		require.NoError(r, err)
	}
}

// The last words of CQEs.
const (
	sent      = 0x0a80_0000
	received  = 0x0400_0000
	sendFails = 0xff00_0000
	recvFails = 0xfe00_0000
)

func (r *rig) complete(q *qp, kind, offset, detail uint32) {
	*r.cq.ring.at(r.produced) = cqe{QP: mlx.Big32(uint32(q.number)), WQE: mlx.Big32(offset), Detail: mlx.Big32(detail), Kind: mlx.Big32(kind)}
	r.produced++
}

// drain polls one at a time, so that a flush has to go on from one poll to the next.
func (r *rig) drain() (ids []driver.RequestID, statuses []driver.Status) {
	for one := make([]driver.Completion, 1); ; {
		count, err := r.cq.Poll(one)
		require.NoError(r, err)
		if count == 0 {
			return ids, statuses
		}
		ids, statuses = append(ids, one[0].ID), append(statuses, one[0].Status)
	}
}

// visible is all that the adapter can have seen of a queue.
func (r *rig) visible(m *queueMemory) []byte {
	all := append(bytes.Clone(m.memory), byte(r.rung))
	for _, record := range m.records {
		if record.recordWords != nil {
			all = append(all, uverbs.Bytes(record.recordWords)...)
		}
	}
	return all
}
