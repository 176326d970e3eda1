package mlx4

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

const endHex = " 00000000 00000100 0000000000000000 "

func recordOf(m mlx.Memory) []byte { return uverbs.Bytes(m.Record) }

func ringOf(s *srq) *mlx.Ring {
	depth, segments := s.Caps()
	ring := mlx.SharedShape(uint32(depth), uint32(segments)).In(s.memory.Rings)
	return &ring
}

func TestReceiveDescriptors(t *testing.T) {
	k, q, _ := newRC(t)
	posted, err := q.PostRecv([]driver.RecvRequest{
		{Segments: slices.Repeat(oneSegment, 2)},
		{Segments: oneSegment},
		{Segments: []driver.Segment{{Address: 2, Key: 1}, oneSegment[0]}},
		{},
		{Segments: hugeSegment},
	})
	require.ErrorIs(t, err, driver.ErrInvalid)
	assert.Equal(t, 4, posted)
	want := unhex(t, oneSegmentHex+oneSegmentHex+oneSegmentHex+endHex+oneSegmentHex+endHex+endHex)
	assert.Equal(t, append(want, make([]byte, 48)...), q.recv.Memory[:160])
	assert.Equal(t, unhex(t, "00000004"), recordOf(q.memory)[:4])
	assert.Empty(t, k.takeStores())
}

func TestFullReceiveQueue(t *testing.T) {
	_, q, c := newRC(t)
	posted, err := q.PostRecv(make([]driver.RecvRequest, 17))
	require.ErrorIs(t, err, driver.ErrQueueFull)
	assert.Equal(t, 16, posted)

	ring, more := bytes.Clone(q.memory.Rings), []driver.RecvRequest{{Segments: oneSegment}}
	_, err = q.PostRecv(more)
	require.ErrorIs(t, err, driver.ErrQueueFull)
	assert.Equal(t, ring, q.memory.Rings)

	c.write(received(q, 0))
	c.drain()
	mustReceive(t, q, 1)
	assert.Equal(t, unhex(t, "00000011"), recordOf(q.memory)[:4])
}

func srqRequest(depth, segments uint32) driver.SRQRequest {
	return driver.SRQRequest{CreateSRQRequest: uverbs.CreateSRQRequest{MaxWR: depth, MaxSGE: segments}}
}

// newShared returns an SRQ of three receives, and a request for a QP that uses it.
func newShared(k *kernel, c *testCQ) (*srq, driver.QPRequest) {
	s, err := k.device.CreateSRQ(srqRequest(2, 2))
	require.NoError(k.t, err)
	k.t.Cleanup(func() { assert.NoError(k.t, s.Destroy()) })
	create := qpRequest(uverbs.QPTypeRC, c)
	create.SRQ = s
	return s.(*srq), create
}

// links follows the ring's own links, as the adapter does.
func links(s *srq, from byte, count int) (path []byte) {
	for range count {
		from = ringOf(s).Slot(uint32(from))[3]
		path = append(path, from)
	}
	return path
}

func TestSRQReusesSlotsInTheOrderOfCompletion(t *testing.T) {
	k := newKernel(t).open()
	c := k.newCQ(7)
	s, create := newShared(k, c)
	q := k.newQP(create)
	assert.Zero(t, q.Caps().MaxRecvWR)
	assert.Zero(t, uverbs.View[createQPRequest](k.requests[uverbs.CmdCreateQP][1]).Record)
	depth, segments := s.Caps()
	assert.Equal(t, []int{3, 2}, []int{depth, segments})

	mustReceive(t, s, 10, 11, 12)
	assert.Equal(t, unhex(t, "00000001 00000000 00000000 00000000"+oneSegmentHex+endHex+endHex), ringOf(s).Slot(0))
	ring := bytes.Clone(s.memory.Rings)
	_, err := s.PostRecv(make([]driver.RecvRequest, 1))
	require.ErrorIs(t, err, driver.ErrQueueFull)
	assert.Equal(t, ring, s.memory.Rings)

	c.write(received(q, 2), received(q, 0))
	assert.Equal(t, []driver.RequestID{12, 10}, c.drainIDs())
	assert.Equal(t, []byte{2, 0}, links(s, 3, 2))
	mustReceive(t, s, 13, 14)
	assert.Equal(t, unhex(t, "00000005"), recordOf(s.memory)[:4])

	c.write(received(q, 3), received(q, 1), received(q, 2))
	assert.Equal(t, []driver.RequestID{13, 11, 14}, c.drainIDs())
}

func TestDestroyingAQPFreesItsSRQSlots(t *testing.T) {
	k := newKernel(t).open()
	c := k.newCQ(7)
	s, create := newShared(k, c)
	going, staying := k.createQP(create), k.newQP(create)
	mustReceive(t, s, 10, 11, 12)
	mustSend(t, going, request{}, request{})
	c.write(received(going, 0), received(staying, 1), sent(going, 1), received(going, 2))
	require.NoError(t, going.Destroy())

	posted, err := s.PostRecv(make([]driver.RecvRequest, 3))
	require.ErrorIs(t, err, driver.ErrQueueFull)
	assert.Equal(t, 2, posted)
	assert.Equal(t, []driver.RequestID{11}, c.drainIDs())
	mustReceive(t, s, 13)
}

func TestXRCReceivesAreFoundByTheirSRQ(t *testing.T) {
	k, q, c := newRC(t)
	create := srqRequest(3, 1)
	create.XRC = &driver.XRCTarget{CQ: c.cq}
	s, err := k.device.CreateSRQ(create)
	require.NoError(t, err)
	assert.Contains(t, k.requests, uverbs.CmdCreateXSRQ)
	assert.EqualValues(t, srqNumber, s.Number())
	mustReceive(t, s, 10, 11)
	mustReceive(t, q, 20)

	const target = 0x800040
	c.write(entryFor(target, 1, 0x01).with(11, srqNumber))
	assert.Equal(t, []driver.Completion{{ID: 11, QP: target, Kind: driver.Received, SourceQP: srqNumber}}, c.drain())

	// The second is from a QP that happens to have the SRQ's number.
	c.write(entryFor(target, 0, 0x01).with(11, srqNumber), received(q, 0).with(11, srqNumber))
	require.NoError(t, s.Destroy())
	assert.Equal(t, []driver.RequestID{20}, c.drainIDs())
	assert.Nil(t, c.xrcSRQs.Find(srqNumber))
}
