package familytest

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// Traffic tests an adapter that has RC, UC and UD, SRQs, and CQs that resize.
func Traffic(t *testing.T, family emulator.Family) {
	for _, kind := range []verbs.QPType{verbs.RC, verbs.UC, verbs.UD} {
		for _, shared := range []bool{false, true} {
			t.Run(fmt.Sprintf("many laps of %v, shared=%v", kind, shared), func(t *testing.T) {
				exchange(t, NewLoopback(t, family, kind, shared), kind == verbs.UD)
			})
		}
	}
	for name, test := range map[string]func(*testing.T, emulator.Family){
		"writes, reads and atomics":    writesReadsAndAtomics,
		"flush and reset":              flushAndReset,
		"resize with entries pending":  resizeWithEntriesPending,
		"posts beside polls":           postsBesidePolls,
		"a full CQ is not overwritten": fullCQIsNotOverwritten,
	} {
		t.Run(name, func(t *testing.T) { test(t, family) })
	}
}

func exchange(t *testing.T, p *Loopback, datagrams bool) {
	request, header := verbs.SendRequest{Op: verbs.OpSendImmediate}, 0
	if datagrams {
		request.To, header = verbstest.Keep(p.PD.CreateAH(p.Path))(t).Destination(p.To.Number(), qKey), 40
	}
	random := rand.NewChaCha8([32]byte{})
	for i := range 2 * (p.From.Capacity().Inline + 1) {
		message := p.Memory.Bytes()[:i/2]
		_, _ = random.Read(message)
		request.ID, request.Immediate, request.Inline, request.Segments = verbs.RequestID(i), uint32(i), message, nil
		if i%2 == 1 {
			request.Inline, request.Segments = nil, p.Segments(0, len(message)/2, 0, len(message)-len(message)/2)
		}
		p.Offer(request.ID, 50, 0, 500)
		require.Equal(t, request.ID, p.MustSend(request).ID)

		got := p.Drain(p.Receives)
		require.Len(t, got, 1)
		require.Equal(t, request.ID, got[0].ID)
		require.Equal(t, request.Immediate, got[0].Immediate)
		require.Equal(t, datagrams, got[0].HasGRH)
		require.Equal(t, message, p.Memory.Bytes()[inbox+header:inbox+got[0].Length])
	}
}

func writesReadsAndAtomics(t *testing.T, family emulator.Family) {
	p := NewLoopback(t, family, verbs.RC, false)
	word := func(offset int) uint64 { return binary.NativeEndian.Uint64(p.Memory.Bytes()[offset:]) }
	request := verbs.SendRequest{Op: verbs.OpWrite, Remote: p.Memory.Remote(64), Inline: binary.NativeEndian.AppendUint64(nil, 40)}
	p.MustSend(request)

	request.Inline, request.Segments = nil, p.Segments(0, 8)
	request.Add, request.Compare, request.Swap = 2, 42, 99
	for _, step := range []struct {
		op   verbs.SendOp
		want uint64
	}{{verbs.OpFetchAdd, 40}, {verbs.OpCompareSwap, 42}, {verbs.OpRead, 99}} {
		request.Op = step.op
		assert.EqualValues(t, 8, p.MustSend(request).Length)
		assert.Equal(t, step.want, word(0))
	}
}

func flushAndReset(t *testing.T, family emulator.Family) {
	p := NewLoopback(t, family, verbs.RC, false)
	for range 3 {
		p.Deliver(1, 0)
		p.Offer(2)
		require.NoError(t, p.To.Fail())
		got := p.Drain(p.Receives)
		require.Len(t, got, 2)
		assert.Equal(t, verbs.Completion{ID: 2, QP: p.To.Number(), Status: verbs.Flushed}, got[1])

		require.NoError(t, p.From.Reset())
		require.NoError(t, p.To.Reset())
		p.connect()
	}
}

func resizeWithEntriesPending(t *testing.T, family emulator.Family) {
	p := NewLoopback(t, family, verbs.RC, false)
	for round := range 60 {
		p.Deliver(1, 0)
		p.Deliver(2, 0)
		entries := []int{3, 15, 7}[round%3]
		require.NoError(t, p.Receives.Resize(entries))
		require.Equal(t, entries, p.Receives.Entries())
		p.Deliver(3, 0)
		require.Equal(t, []verbs.RequestID{1, 2, 3}, p.receivedIDs())
		if round%7 == 0 { // so that the resizes fall on every index
			p.Deliver(4, 0)
			require.Equal(t, []verbs.RequestID{4}, p.receivedIDs())
		}
	}
}

// This is for the race detector. Both queue pairs use BlueFlame and both CQs,
// while another goroutine frees their slots and the SRQ's.
func postsBesidePolls(t *testing.T, family emulator.Family) {
	const each = 2000
	p := NewLoopback(t, family, verbs.RC, true)
	require.NoError(t, p.Sends.Resize(64))
	require.NoError(t, p.Receives.Resize(64))
	credits := make(chan struct{}, 7)

	var posters sync.WaitGroup
	defer posters.Wait()
	for qp, request := range map[*verbs.QP]verbs.SendRequest{
		p.From: {Op: verbs.OpSend, Inline: make([]byte, 100)},
		p.To:   {Op: verbs.OpWrite, Inline: make([]byte, 100), Remote: p.Memory.Remote(0)},
	} {
		posters.Go(func() {
			for request.ID < each && !t.Failed() {
				if qp == p.From {
					select {
					case credits <- struct{}{}:
					default:
						runtime.Gosched()
						continue
					}
					_, err := p.SRQ.PostRecv([]verbs.RecvRequest{{Segments: p.Segments(inbox, 100)}})
					assert.NoError(t, err) //nolint:testifylint // this is not the test's goroutine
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
		for _, completion := range p.Drain(p.Sends) {
			require.Equal(t, verbs.Success, completion.Status)
			require.Equal(t, next[completion.QP], completion.ID)
			next[completion.QP]++
			done++
		}
		for range p.Drain(p.Receives) {
			<-credits
			done++
		}
	}
}

func fullCQIsNotOverwritten(t *testing.T, family emulator.Family) {
	p := NewLoopback(t, family, verbs.RC, false)
	for range p.Receives.Entries() {
		p.Deliver(1, 0)
	}
	p.Offer(2)
	p.Send(verbs.SendRequest{Op: verbs.OpSend})
	assert.Error(t, p.Receives.Wait(t.Context()), "the overflow is reported")
}
