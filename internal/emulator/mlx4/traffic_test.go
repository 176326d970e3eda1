package mlx4_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func TestMessagesOverManyLaps(t *testing.T) {
	for _, config := range []mlx4.Config{{}, {SmallCQEs: true, NoBlueFlame: true}} {
		for _, kind := range []verbs.QPType{verbs.RC, verbs.UC, verbs.UD} {
			for _, shared := range []bool{false, true} {
				t.Run(fmt.Sprintf("%+v %v shared=%v", config, kind, shared), func(t *testing.T) {
					exchange(t, newPair(t, config, kind, shared), kind == verbs.UD)
				})
			}
		}
	}
}

func exchange(t *testing.T, p *pair, datagrams bool) {
	request, header := verbs.SendRequest{Op: verbs.OpSendImmediate}, 0
	if datagrams {
		request.To, header = keep(p.pd.CreateAH(p.path))(t).Destination(p.to.Number(), qKey), 40
	}
	random := rand.NewChaCha8([32]byte{})
	for i := range 2 * (p.from.Capacity().Inline + 1) {
		message := p.memory.Bytes()[:i/2]
		_, _ = random.Read(message)
		request.ID, request.Immediate, request.Inline, request.Segments = verbs.RequestID(i), uint32(i), message, nil
		if i%2 == 1 {
			request.Inline, request.Segments = nil, p.segments(0, len(message)/2, 0, len(message)-len(message)/2)
		}
		p.offer(request.ID, 50, 0, 500)
		require.Equal(t, request.ID, p.mustSend(request).ID)

		got := p.drain(p.receives)
		require.Len(t, got, 1)
		require.Equal(t, request.ID, got[0].ID)
		require.Equal(t, request.Immediate, got[0].Immediate)
		require.Equal(t, datagrams, got[0].HasGRH)
		require.Equal(t, message, p.memory.Bytes()[inbox+header:inbox+got[0].Length])
	}
}

func TestWritesReadsAndAtomics(t *testing.T) {
	p := newPair(t, mlx4.New(), verbs.RC, false)
	word := func(offset int) uint64 { return binary.NativeEndian.Uint64(p.memory.Bytes()[offset:]) }
	request := verbs.SendRequest{Op: verbs.OpWrite, Remote: p.memory.Remote(64), Inline: binary.NativeEndian.AppendUint64(nil, 40)}
	p.mustSend(request)

	request.Inline, request.Segments = nil, p.segments(0, 8)
	request.Add, request.Compare, request.Swap = 2, 42, 99
	for _, step := range []struct {
		op   verbs.SendOp
		want uint64
	}{{verbs.OpFetchAdd, 40}, {verbs.OpCompareSwap, 42}, {verbs.OpRead, 99}} {
		request.Op = step.op
		assert.EqualValues(t, 8, p.mustSend(request).Length)
		assert.Equal(t, step.want, word(0))
	}
}

func TestFlushAndReset(t *testing.T) {
	p := newPair(t, mlx4.New(), verbs.RC, false)
	for range 3 {
		p.deliver(1, 0)
		p.offer(2)
		require.NoError(t, p.to.Fail())
		got := p.drain(p.receives)
		require.Len(t, got, 2)
		assert.Equal(t, verbs.Completion{ID: 2, QP: p.to.Number(), Status: verbs.Flushed}, got[1])

		require.NoError(t, p.from.Reset())
		require.NoError(t, p.to.Reset())
		p.connect()
	}
}

func TestResizeWithEntriesPending(t *testing.T) {
	p := newPair(t, mlx4.New(), verbs.RC, false)
	for round := range 60 {
		p.deliver(1, 0)
		p.deliver(2, 0)
		entries := []int{3, 15, 7}[round%3]
		require.NoError(t, p.receives.Resize(entries))
		require.Equal(t, entries, p.receives.Entries())
		p.deliver(3, 0)
		require.Equal(t, []verbs.RequestID{1, 2, 3}, p.receivedIDs())
		if round%7 == 0 { // so that the resizes fall on every index
			p.deliver(4, 0)
			require.Equal(t, []verbs.RequestID{4}, p.receivedIDs())
		}
	}
}

// This is for the race detector. Both queue pairs use BlueFlame and both CQs,
// while another goroutine frees their slots and the SRQ's.
func TestPostsBesidePolls(t *testing.T) {
	const each = 2000
	p := newPair(t, mlx4.New(), verbs.RC, true)
	require.NoError(t, p.sends.Resize(64))
	require.NoError(t, p.receives.Resize(64))
	credits := make(chan struct{}, 7)

	var posters sync.WaitGroup
	defer posters.Wait()
	for qp, request := range map[*verbs.QP]verbs.SendRequest{
		p.from: {Op: verbs.OpSend, Inline: make([]byte, 100)},
		p.to:   {Op: verbs.OpWrite, Inline: make([]byte, 100), Remote: p.memory.Remote(0)},
	} {
		posters.Go(func() {
			for request.ID < each && !t.Failed() {
				if qp == p.from {
					select {
					case credits <- struct{}{}:
					default:
						runtime.Gosched()
						continue
					}
					_, err := p.srq.PostRecv([]verbs.RecvRequest{{Segments: p.segments(inbox, 100)}})
					assert.NoError(t, err)
				}
				for posted := 0; posted == 0 && !t.Failed(); runtime.Gosched() {
					var err error
					if posted, err = qp.PostSend([]verbs.SendRequest{request}); err != nil {
						assert.ErrorIs(t, err, verbs.ErrQueueFull)
					}
				}
				request.ID++
			}
		})
	}
	next := map[verbs.QPNumber]verbs.RequestID{}
	for done := 0; done < 3*each && !t.Failed(); runtime.Gosched() {
		for _, completion := range p.drain(p.sends) {
			require.Equal(t, verbs.Success, completion.Status)
			require.Equal(t, next[completion.QP], completion.ID)
			next[completion.QP]++
			done++
		}
		for range p.drain(p.receives) {
			<-credits
			done++
		}
	}
}
