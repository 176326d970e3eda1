package emulator_test

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/verbs"
)

var hello = verbs.SendRequest{Op: verbs.OpSend, Inline: []byte("hello")}

func TestMessageIsGatheredAndScattered(t *testing.T) {
	onEachFamily(t, func(t *testing.T, family func() emulator.Family) {
		a, b := connected(t, family, verbs.RC)
		copy(a.mr.Bytes(), "0123456789")
		b.receive(5, b.mr.Segment(0, 4), b.mr.Segment(5, 1), b.mr.Segment(7, 9))
		a.send(verbs.SendRequest{
			ID: 4, Op: verbs.OpSendImmediate, Immediate: 0x01020304,
			Segments: []verbs.Segment{a.mr.Segment(7, 3), a.mr.Segment(0, 4)},
		})
		assert.EqualValues(t, 4, a.expect(verbs.Success).ID)
		got := b.expect(verbs.Success)
		assert.Equal(t, []uint32{5, 7, 0x01020304}, []uint32{uint32(got.ID), got.Length, got.Immediate})
		assert.Equal(t, "7890\x001\x0023\x00", string(b.mr.Bytes()[:10]))
	})
}

func TestWriteReadAndAtomics(t *testing.T) {
	onEachFamily(t, func(t *testing.T, family func() emulator.Family) {
		a, b := connected(t, family, verbs.RC)
		a.send(verbs.SendRequest{Op: verbs.OpWrite, Inline: binary.NativeEndian.AppendUint64(nil, 40), Remote: b.mr.Remote(16)})
		a.expect(verbs.Success)
		for _, step := range []struct {
			request verbs.SendRequest
			found   uint64
		}{
			{verbs.SendRequest{Op: verbs.OpFetchAdd, Add: 2}, 40},
			{verbs.SendRequest{Op: verbs.OpCompareSwap, Compare: 41, Swap: 1}, 42},
			{verbs.SendRequest{Op: verbs.OpCompareSwap, Compare: 42, Swap: 1 << 40}, 42},
			{verbs.SendRequest{Op: verbs.OpRead}, 1 << 40},
		} {
			step.request.Segments, step.request.Remote = a.segments(8, 8), b.mr.Remote(16)
			a.send(step.request)
			a.expect(verbs.Success)
			assert.Equal(t, step.found, binary.NativeEndian.Uint64(a.mr.Bytes()[8:]))
		}
		b.expectNothing()
	})
}

func TestSendWaitsForAReceive(t *testing.T) {
	onEachFamily(t, func(t *testing.T, family func() emulator.Family) {
		a, b := connected(t, family, verbs.RC)
		a.send(hello)
		a.send(verbs.SendRequest{Op: verbs.OpWrite, Inline: []byte("later"), Remote: b.mr.Remote(100)})
		a.expectNothing()
		assert.Zero(t, b.mr.Bytes()[100], "a write overtook the send")

		b.receive(1, b.segments(0, 5)...)
		b.expect(verbs.Success)
		a.expect(verbs.Success)
		a.expect(verbs.Success)
	})
}

func TestRNRRetriesRunOut(t *testing.T) {
	onEachFamily(t, func(t *testing.T, family func() emulator.Family) {
		a, b := connected(t, family, verbs.RC, func(s *settings) { s.send.RNRRetries = 3 })
		start := time.Now()
		a.send(verbs.SendRequest{Op: verbs.OpWriteImmediate, Inline: []byte("x"), Remote: b.mr.Remote(0)})
		a.expect(verbs.RNRRetriesExceeded)
		assert.GreaterOrEqual(t, time.Since(start), 3*640*time.Microsecond)
		b.requireState(verbs.StateReadyToSend)
	})
}

func TestRetriesRunOut(t *testing.T) {
	impatient := func(s *settings) { s.send.AckTimeout, s.send.Retries = 8, 2 }
	onEachFamily(t, func(t *testing.T, family func() emulator.Family) {
		for name, silence := range map[string]func(a, b *end){
			"link cut":    func(a, b *end) { a.fabric.SetCut(endOf(a.host), endOf(b.host), true) },
			"peer killed": func(_, b *end) { b.host.Kill() },
			"peer failed": func(_, b *end) { require.NoError(t, b.qp.Fail()) },
			"peer closed": func(_, b *end) { require.NoError(t, b.qp.Close()) },
			"peer expects another sequence number": func(a, b *end) {
				b.createQP(verbs.RC, nil)
				a.createQP(verbs.RC, nil)
				a.connectTo(b, impatient)
				b.connectTo(a, func(s *settings) { s.recv.PeerPSN++ })
			},
		} {
			t.Run(name, func(t *testing.T) {
				a, b := connected(t, family, verbs.RC, impatient)
				silence(a, b)
				write := verbs.SendRequest{Op: verbs.OpWrite, Inline: []byte("x"), Remote: b.mr.Remote(0)}
				_, err := a.qp.PostSend([]verbs.SendRequest{write, write})
				require.NoError(t, err)
				a.expect(verbs.RetriesExceeded)
				a.expect(verbs.Flushed)
				assert.Zero(t, b.mr.Bytes()[0])
			})
		}
	})
}

func TestSendWaitsUntilThePeerIsReady(t *testing.T) {
	onEachFamily(t, func(t *testing.T, family func() emulator.Family) {
		a, b := twoEnds(t, family)
		a.createQP(verbs.RC, nil)
		b.createQP(verbs.RC, nil)
		a.connectTo(b)
		a.send(verbs.SendRequest{Op: verbs.OpWrite, Inline: []byte("x"), Remote: b.mr.Remote(0)})
		a.expectNothing()
		b.connectTo(a)
		a.expect(verbs.Success)
	})
}

func TestFailureFlushesBothQueues(t *testing.T) {
	onEachFamily(t, func(t *testing.T, family func() emulator.Family) {
		a, _ := connected(t, family, verbs.RC)
		_, err := a.qp.PostSend([]verbs.SendRequest{{ID: 1, Op: verbs.OpSend}, {ID: 2, Op: verbs.OpSend}})
		require.NoError(t, err)
		a.receive(3)
		a.receive(4)
		require.NoError(t, a.qp.Fail())
		for id := range verbs.RequestID(4) {
			assert.Equal(t, id+1, a.expect(verbs.Flushed).ID)
		}
		a.expectNothing()
	})
}

func TestSharedReceiveQueue(t *testing.T) {
	onEachFamily(t, func(t *testing.T, family func() emulator.Family) {
		a, b := twoEnds(t, family)
		srq, err := b.pd.CreateSRQ(verbs.SRQConfig{Depth: 4, Segments: 1, OnEvent: b.onEvent})
		closeAtEnd(t, srq, err)
		_, err = srq.PostRecv([]verbs.RecvRequest{{ID: 0, Segments: b.segments(0, 5)}, {ID: 1, Segments: b.segments(5, 5)}})
		require.NoError(t, err)
		require.NoError(t, srq.SetLimit(1))

		for id := range verbs.RequestID(2) {
			limit, err := srq.Limit()
			require.NoError(t, err)
			require.Equal(t, 1, limit, "the limit fired early")
			a.createQP(verbs.RC, nil)
			b.createQP(verbs.RC, srq)
			a.connectTo(b)
			b.connectTo(a)
			a.send(hello)
			got := b.expect(verbs.Success)
			assert.Equal(t, id, got.ID)
			assert.Equal(t, b.qp.Number(), got.QP)
		}
		assert.Equal(t, "hellohello", string(b.mr.Bytes()[:10]))
		b.expectEvent(verbs.SRQLimitReached)
		require.NoError(t, b.qp.Fail())
		b.expectEvent(verbs.QPDrained)
	})
}

func TestUnreliableConnectionDropsInSilence(t *testing.T) {
	a, b := connected(t, mlx4.New, verbs.UC)
	a.send(hello) // no receive
	a.send(verbs.SendRequest{Op: verbs.OpWrite, Inline: []byte("xx"), Remote: b.mr.Remote(memorySize - 1)})
	b.receive(1, b.segments(0, 64)...)
	a.fabric.SetCut(endOf(a.host), endOf(b.host), true)
	a.send(hello)
	a.fabric.SetCut(endOf(a.host), endOf(b.host), false)
	a.send(verbs.SendRequest{Op: verbs.OpSend, Inline: []byte("heard")})
	for range 4 {
		a.expect(verbs.Success)
	}
	b.expect(verbs.Success)
	assert.Equal(t, "heard", string(b.mr.Bytes()[:5]))
	assert.Zero(t, b.mr.Bytes()[memorySize-1])
}

func TestDatagrams(t *testing.T) {
	a, b := connected(t, mlx4.New, verbs.UD)
	path := b.path()
	path.DestMAC = [6]byte{2, 0, 0, 0, 0, 2}
	ah, err := a.pd.CreateAH(path)
	closeAtEnd(t, ah, err)
	b.receive(1, b.segments(0, memorySize)...)

	for _, to := range []*verbs.Destination{ah.Destination(b.qp.Number(), qkey+1), ah.Destination(b.qp.Number()+1, qkey)} {
		a.send(verbs.SendRequest{Op: verbs.OpSend, Inline: []byte("astray"), To: to})
		a.expect(verbs.Success)
		b.expectNothing()
	}

	to := ah.Destination(b.qp.Number(), qkey)
	a.send(verbs.SendRequest{Op: verbs.OpSend, Inline: []byte("hello"), To: to})
	a.expect(verbs.Success)
	got := b.expect(verbs.Success)
	assert.True(t, got.HasGRH)
	assert.Equal(t, a.qp.Number(), got.SourceQP)
	assert.Equal(t, "\xc0\x00\x02\x01\xc0\x00\x02\x02hello", string(b.mr.Bytes()[32:got.Length]), "source, destination and payload")

	a.send(verbs.SendRequest{Op: verbs.OpSend, Segments: a.segments(0, 4097), To: to})
	a.expect(verbs.LocalLengthError)
}

func endOf(host *emulator.Host) emulator.End {
	addresses, _ := host.Addresses() // it never fails
	return emulator.End{Host: host, Address: addresses[0]}
}
