package mlx5_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	emulated "github.com/rdmaconn/rdmaconn/internal/emulator/mlx5"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/testutil/familytest"
	"github.com/rdmaconn/rdmaconn/internal/testutil/verbstest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func TestARefusedPostLeavesNoTrace(t *testing.T) {
	adapter := &familytest.Tap{Family: emulated.New()}
	p := familytest.NewLoopback(t, adapter, verbs.RC, false)
	unchanged := func(want error, post func() (int, error)) {
		t.Helper()
		shared := func() []byte { return slices.Concat(adapter.Rings[0], adapter.Records[0]) }
		before := shared()
		adapter.Spoil = func(*familytest.Store) { t.Error("a doorbell rang") }
		posted, err := post()
		adapter.Spoil = nil
		require.ErrorIs(t, err, want)
		assert.Zero(t, posted)
		assert.Equal(t, before, shared())
	}
	send := func(requests ...verbs.SendRequest) func() (int, error) {
		return func() (int, error) { return p.From.PostSend(requests) }
	}
	receive := func(segments ...verbs.Segment) func() (int, error) {
		return func() (int, error) { return p.From.PostRecv([]verbs.RecvRequest{{Segments: segments}}) }
	}
	capacity, huge := p.From.Capacity(), verbs.Segment{Length: 1 << 31}
	unchanged(verbs.ErrInvalid, send(verbs.SendRequest{Op: verbs.OpSend, Segments: []verbs.Segment{huge}}))
	unchanged(verbs.ErrInvalid, send(verbs.SendRequest{Op: verbs.OpSend, Segments: p.Segments(0, 1, 1, 1, 1)}))
	unchanged(verbs.ErrInvalid, send(verbs.SendRequest{Op: verbs.OpSend, Inline: make([]byte, capacity.Inline+1)}))
	unchanged(verbs.ErrInvalid, receive(huge))

	write := verbs.SendRequest{Op: verbs.OpWrite, Remote: p.Memory.Remote(0), Inline: make([]byte, capacity.Inline)}
	posted, err := p.From.PostSend(slices.Repeat([]verbs.SendRequest{write}, capacity.SendDepth+1))
	require.ErrorIs(t, err, verbs.ErrQueueFull)
	require.Equal(t, capacity.SendDepth, posted)
	unchanged(verbs.ErrQueueFull, send(write))
	unchanged(verbs.ErrQueueFull, send(verbs.SendRequest{Op: verbs.OpSend, Inline: []byte{1}}))
	assert.Len(t, p.Drain(p.Sends), posted, "what came before the refusal was sent")

	for range capacity.RecvDepth {
		require.NoError(t, failure(receive()()))
	}
	unchanged(verbs.ErrQueueFull, receive())
}

// Random sizes put the ring's end at each place in a WQE, up to the largest.
func TestWQEsThatWrap(t *testing.T) {
	for _, kind := range []verbs.QPType{verbs.RC, verbs.UD} {
		rig := verbstest.Open(t, verbs.Host(uverbs.NewHost(newHost(t, emulated.New()))))
		config := verbs.QPConfig{Type: kind, SignalAll: true, Capacity: verbs.Capacity{
			SendDepth: 1, SendSegments: 30, RecvDepth: 1, RecvSegments: 1, Inline: 900,
		}}
		from, to := rig.ConnectedEnds(config, config)
		request, header := verbs.SendRequest{Op: verbs.OpSend}, 0
		if kind == verbs.UD {
			request.To, header = verbstest.Keep(rig.PD.CreateAH(rig.Path))(t).Destination(to.Number(), verbstest.QKey), verbs.GRHSize
		}
		source := rand.NewChaCha8([32]byte{})
		random := rand.New(source)
		for i := range 2000 {
			message := from.Memory.Bytes()[:random.IntN(from.Capacity().Inline+1)>>random.IntN(3)]
			if i == 0 {
				message = message[:from.Capacity().Inline]
			}
			_, _ = source.Read(message)
			if request.Inline, request.Segments = message, nil; i%3 == 2 {
				request.Inline = nil
				for offset := 0; offset < len(message); offset += 32 {
					request.Segments = append(request.Segments, from.Memory.Segment(offset, min(32, len(message)-offset)))
				}
			}
			to.Receive(0, to.Memory.Segment(0, 1024))
			from.Send(request)
			from.Next()
			require.True(t, bytes.Equal(message, to.Memory.Bytes()[header:to.Next().Length]), "message %d", i)
		}
	}
}
