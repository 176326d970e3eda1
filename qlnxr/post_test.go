package qlnxr

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

var (
	remote   = driver.Remote{Address: 0x1122334455667788, Key: 0xa1a2a3a4}
	segments = []driver.Segment{{Address: 0x0102030405060708, Length: 8, Key: 0x00b2b3b4}}
)

const (
	zeroElement   = "00000000000000000000000000000000"
	remoteElement = "8877665544332211 a4a3a2a1 00000000"
	gatherElement = "08000000 0807060504030201 b4b3b200"
)

func TestSendDescriptors(t *testing.T) {
	for name, c := range map[string]struct {
		request driver.SendRequest
		want    string
	}{
		"send": {
			driver.SendRequest{Op: driver.OpSend, Flags: driver.Signaled, Segments: segments},
			"00000000 08000000 00000000 00 01 03 00" + zeroElement + gatherElement,
		},
		"inline send with immediate": {
			driver.SendRequest{Op: driver.OpSendImmediate, Flags: driver.Solicited, Immediate: 0xc1c2c3c4, Inline: unhex("000102030405060708090a0b0c0d0e0f 101112")},
			"c4c3c2c1 13000000 00000000 01 18 04 00" + zeroElement + "0706050403020100 0f0e0d0c0b0a0908 0000000000121110 0000000000000000",
		},
		"send with invalidate": {
			driver.SendRequest{Op: driver.OpSendInvalidate, Invalidate: 0xd1d2d3d4},
			"d4d3d2d1 00000000 00000000 02 00 02 00" + zeroElement,
		},
		"write": {
			driver.SendRequest{Op: driver.OpWrite, Flags: driver.Fence, Remote: remote, Segments: segments},
			"00000000 08000000 00000000 03 02 03 00" + remoteElement + gatherElement,
		},
		"write with immediate": {
			driver.SendRequest{Op: driver.OpWriteImmediate, Immediate: 1, Remote: remote},
			"01000000 00000000 00000000 04 00 02 00" + remoteElement,
		},
		"read": {
			driver.SendRequest{Op: driver.OpRead, Remote: remote, Segments: segments},
			"00000000 08000000 00000000 05 00 03 00" + remoteElement + gatherElement,
		},
		"compare and swap": {
			driver.SendRequest{Op: driver.OpCompareSwap, Compare: 1, Swap: 2, Remote: remote, Segments: segments},
			"00000000 00000000 00000000 06 00 04 00" + remoteElement + "0100000000000000 0200000000000000" + gatherElement,
		},
		"fetch and add": {
			driver.SendRequest{Op: driver.OpFetchAdd, Add: 3, Remote: remote, Segments: segments},
			"00000000 00000000 00000000 07 00 04 00" + remoteElement + "0000000000000000 0300000000000000" + gatherElement,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, linuxKernel())
			r.send(c.request)
			assertStarts(t, c.want+zeroElement, r.qp.send.memory)
			assert.Equal(t, []string{store(0x210, "2100 0100")}, r.takeStores(), "DPM is off by default")
			assertStarts(t, "2100 0100 00000000", r.pages[sendRecovery])
		})
	}
}

func TestAnXRCSenderNamesTheSRQAndNeverUsesEDPM(t *testing.T) {
	r := newRig(t, linuxKernel(), Options{EDPM: true})
	r.qp = r.newQP(func(request *driver.QPRequest) { request.QPType, request.SQSigAll = uverbs.QPTypeXRCSend, 1 })
	assert.Zero(t, uverbs.View[createQPRequest](r.requests[uverbs.CmdCreateQP]).RecvSize)
	r.move(uverbs.QPRTR)
	r.send(driver.SendRequest{Op: driver.OpSend, RemoteSRQ: 0x123456, Inline: []byte{1}})
	assertStarts(t, "00000000 01000000 56341200 00 11 03 00", r.qp.send.memory)
	assert.Equal(t, []string{store(0x210, "2100 0100")}, r.takeStores())
}

func TestADescriptorWrapsHalfWay(t *testing.T) {
	r := newRig(t, linuxKernel(), Options{DPM: true})
	ring := r.qp.send.memory
	r.qp.send.next, r.qp.previousSize = len(ring)/elementSize-1, 9
	r.send(driver.SendRequest{Op: driver.OpRead, Remote: remote, Segments: segments})
	assertStarts(t, "00000000 08000000 00000000 05 00 03 09", ring[len(ring)-elementSize:])
	assertStarts(t, remoteElement+gatherElement, ring)
	assert.Equal(t, []string{store(0, "2100 0100 07000000"+
		"0000000800000000 0903000500000000 1122334455667788 00000000a1a2a3a4 0506070800000008 00b2b3b401020304")}, r.takeStores())
}

func TestABadSendStopsItsChainAndLeavesNoTrace(t *testing.T) {
	noAtomics := linuxKernel()
	uverbs.View[createQPResponse](noAtomics.replies[uverbs.CmdCreateQP]).Atomics = 0
	for name, c := range map[string]struct {
		kernel  *scriptedKernel
		request driver.SendRequest
		want    error
	}{
		"unassigned operation": {linuxKernel(), driver.SendRequest{Op: 7}, driver.ErrInvalid},
		"huge operation":       {linuxKernel(), driver.SendRequest{Op: 1 << 31}, driver.ErrInvalid},
		"five segments":        {linuxKernel(), driver.SendRequest{Segments: make([]driver.Segment, 5)}, driver.ErrInvalid},
		"too much inline":      {linuxKernel(), driver.SendRequest{Inline: make([]byte, 257)}, driver.ErrInvalid},
		"inline and segments":  {linuxKernel(), driver.SendRequest{Inline: []byte{1}, Segments: segments}, driver.ErrInvalid},
		"inline read":          {linuxKernel(), driver.SendRequest{Op: driver.OpRead, Inline: []byte{1}}, driver.ErrInvalid},
		"2 GiB":                {linuxKernel(), driver.SendRequest{Segments: []driver.Segment{{Length: 1 << 31}}}, driver.ErrInvalid},
		"atomic of no bytes":   {linuxKernel(), driver.SendRequest{Op: driver.OpFetchAdd}, driver.ErrInvalid},
		"no atomics":           {noAtomics, driver.SendRequest{Op: driver.OpFetchAdd, Segments: segments}, driver.ErrNotOffered},
		"immediate on iWARP":   {iwarpKernel(), driver.SendRequest{Op: driver.OpWriteImmediate}, driver.ErrNotOffered},
	} {
		r := newRig(t, c.kernel)
		good := driver.SendRequest{Op: driver.OpSend}
		count, err := r.qp.PostSend([]driver.SendRequest{good, c.request, good})
		require.ErrorIs(t, err, c.want, name)
		assert.Equal(t, 1, count, name)
		assert.Empty(t, bytes.Trim(r.qp.send.memory[2*elementSize:], "\x00"), name)
		assert.Len(t, r.takeStores(), 1, name)
		assert.EqualValues(t, 1, le.Uint16(r.pages[sendRecovery][2:]), name)
	}
}

func TestFullQueuesRefuseAndChangeNothing(t *testing.T) {
	r := newRig(t, linuxKernel())
	sends := slices.Repeat([]driver.SendRequest{{Op: driver.OpSend, Inline: bytes.Repeat([]byte{7}, maxInline)}}, testDepth+1)
	recvs := slices.Repeat([]driver.RecvRequest{{Segments: segments}}, testDepth+1)
	shared := r.newSRQ(nil)
	for name, c := range map[string]struct {
		post  func() (int, error)
		ring  []byte
		depth int
		free  entry
	}{
		"send":    {func() (int, error) { return r.qp.PostSend(sends) }, r.qp.send.memory, testDepth, entry{first: 1}},
		"receive": {func() (int, error) { return r.qp.PostRecv(recvs) }, r.qp.recv.memory, testDepth, entry{kind: typeRecv}},
		"shared": {
			func() (int, error) { return shared.PostRecv(recvs) }, shared.memory, 2,
			entry{kind: typeSRQ, handle: r.newQP(func(request *driver.QPRequest) { request.SRQ = shared }).handle},
		},
	} {
		assertPosts := func(want int) {
			count, err := c.post()
			require.ErrorIs(t, err, driver.ErrQueueFull, name)
			assert.Equal(t, want, count, name)
		}
		assertPosts(c.depth)
		before := bytes.Clone(c.ring)
		r.takeStores()
		assertPosts(0)
		assert.Equal(t, before, c.ring, name)
		assert.Empty(t, r.takeStores(), name)

		r.write(c.free)
		r.poll(1)
		assertPosts(1)
	}
}

func TestReceiveDescriptors(t *testing.T) {
	r := newRig(t, iwarpKernel())
	count, err := r.qp.PostRecv([]driver.RecvRequest{
		{Segments: slices.Repeat(segments, 2)}, {}, {Segments: []driver.Segment{segments[0], {Key: 1 << 26}}},
	})
	require.ErrorIs(t, err, driver.ErrInvalid)
	assert.Equal(t, 2, count)
	_, err = r.qp.PostRecv([]driver.RecvRequest{{Segments: slices.Repeat(segments, 5)}})
	require.ErrorIs(t, err, driver.ErrInvalid)

	assertStarts(t, "0807060504030201 08000000 b4b3b208 0807060504030201 08000000 b4b3b200"+
		"0000000000000000 00000000 00000004"+zeroElement, r.qp.recv.memory)
	assert.Equal(t, []string{store(0x2d8, "2000 0200"), store(0x358, "2000 0200")}, r.takeStores())
	assertStarts(t, "2000 0200 00000000", r.pages[recvRecovery])
}

func TestSharedReceiveDescriptors(t *testing.T) {
	r := newRig(t, linuxKernel())
	shared := r.newSRQ(nil)
	count, err := shared.PostRecv([]driver.RecvRequest{{ID: 0xe1e2e3e4e5e6e7e8, Segments: segments}, {Segments: slices.Repeat(segments, 5)}})
	require.ErrorIs(t, err, driver.ErrInvalid)
	assert.Equal(t, 1, count)
	assertStarts(t, "e8e7e6e5e4e3e2e1 01 00000000000000 0807060504030201 08000000 b4b3b200"+zeroElement, shared.memory)
	assert.Equal(t, producers{elements: 2, requests: 1}, *shared.published)
	assert.Empty(t, r.takeStores())
}
