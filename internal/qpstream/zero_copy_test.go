package qpstream

import (
	"io"
	"math"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

func (e *end) reserve(size int) *socket.View {
	var view socket.View
	require.NoError(e.t, e.Reserve(&view, make([]byte, size), true))
	return &view
}

func (e *end) peek(by socket.Peeker) *socket.View {
	var view socket.View
	require.NoError(e.t, e.Peek(&view, make([]byte, 32<<10), by))
	return &view
}

// connectZeroCopy returns ends that have streamed in place from a to b.
func (n *network) connectZeroCopy() (a, b *end) {
	a, b = n.connect()
	for range 16 {
		_, err := a.Commit(a.reserve(8<<10), 8<<10)
		require.NoError(n.t, err)
		for left := 8 << 10; left > 0; {
			view := b.peek(socket.Copier)
			require.NoError(n.t, b.Consume(view, len(view.Bytes)))
			left -= len(view.Bytes)
		}
		awaitRegistrar()
	}
	return a, b
}

func (e *end) commit(view *socket.View, text string) {
	n, err := e.Commit(view, copy(view.Bytes, text))
	require.NoError(e.t, err)
	require.Len(e.t, text, n)
}

func TestStreamingConnectionShowsItsRegisteredMemory(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connectZeroCopy()
		out := a.reserve(5)
		require.True(t, a.inRegion(out.Bytes))
		a.commit(out, "hello")
		in := b.peek(socket.Callback)
		require.True(t, b.inRegion(in.Bytes))
		assert.Equal(t, "hello", string(in.Bytes))
		require.NoError(t, b.Consume(in, 2))
		require.NoError(t, a.Close())
		b.requireRest([]byte("llo"), nil)
	})
}

func TestReservationHoldsUpNeitherWritersNorShrinking(t *testing.T) {
	for _, interrupt := range []func(a *end){
		func(*end) {},
		func(a *end) {
			time.Sleep(3 * idleTick)
			require.LessOrEqual(a.t, a.pinned(), idleMemory)
		},
	} {
		inBubble(t, func(t *testing.T, n *network) {
			a, b := n.connectZeroCopy()
			view := a.reserve(6)
			copy(view.Bytes, "second")
			interrupt(a)
			a.write([]byte("first "))
			_, err := a.Commit(view, 6)
			require.NoError(t, err)
			require.NoError(t, a.Close())
			b.requireRest([]byte("first second"), nil)
		})
	}
}

func TestPeekedBytesStayAsTheyAre(t *testing.T) {
	for _, interrupt := range []func(b *end){
		func(*end) {},
		func(*end) { time.Sleep(3 * idleTick) },
		func(b *end) { require.NoError(b.t, b.CloseRead()) },
		func(b *end) { require.NoError(b.t, b.Close()) },
	} {
		inBubble(t, func(t *testing.T, n *network) {
			a, b := n.connectZeroCopy()
			a.write(noise(1000))
			settle()
			view := b.peek(socket.Copier)
			require.True(t, b.inRegion(view.Bytes))
			want := slices.Clone(view.Bytes)
			interrupt(b)
			require.NoError(t, a.SetWriteDeadline(time.Now().Add(time.Second)))
			_, _ = a.Write(make([]byte, 4<<20))
			assert.Equal(t, want, view.Bytes)
			require.NoError(t, b.Consume(view, len(want)))
		})
	}
}

func TestMisusedViewIsAnErrorAndLosesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connectZeroCopy()
		for _, count := range []int{-1, 6} {
			_, err := a.Commit(a.reserve(5), count)
			require.ErrorContains(t, err, "outside the 5 bytes")
			a.write([]byte("x"))
			require.ErrorContains(t, b.Consume(b.peek(socket.Callback), count), "outside the")
		}
		view := b.peek(socket.Callback)
		_, err := b.Read(make([]byte, 1))
		require.ErrorIs(t, err, socket.ErrPeeking)
		require.NoError(t, b.Consume(view, 0))

		late := a.reserve(5)
		require.NoError(t, a.Close())
		linger()
		_, err = a.Commit(late, copy(late.Bytes, "late"))
		require.ErrorIs(t, err, net.ErrClosed)
		b.requireRest([]byte("xx"), nil)
	})
}

func TestReadWaitsItsTurnBehindACopy(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connect()
		a.write([]byte("ab"))
		view, rest := b.peek(socket.Copier), make(chan []byte, 1)
		go func() {
			got, _ := io.ReadAll(io.LimitReader(b, 1))
			rest <- got
		}()
		synctest.Wait()
		require.Empty(t, rest)
		require.NoError(t, b.Consume(view, 1))
		assert.Equal(t, "b", string(<-rest))
	})
}

func TestGatheredBuffersLeaveTogether(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, _ := n.connect()
		written, err := a.WriteBuffers([][]byte{[]byte("one "), nil, []byte("message"), {}})
		require.NoError(t, err)
		assert.EqualValues(t, 11, written)
		posted := a.dataPosted()
		require.Len(t, posted, 1)
		assert.Equal(t, "one message", string(posted[0].Inline))
	})
}

func TestGatheredBodyDoesNotWaitBehindItsHeader(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.inline[0] = math.MaxInt32 // as in shared memory
		a, b := n.connect()
		header, body := noise(10), noise(baseRing+1000)
		assert.Zero(t, elapsed(func() {
			_, err := a.WriteBuffers([][]byte{header, body})
			require.NoError(t, err)
		}))
		require.NoError(t, a.Close())
		b.requireRest(slices.Concat(header, body), nil)
	})
}

// A reader of datagrams drops what does not fit its buffer.
func TestViewAtTheEndOfTheRingIsNotShort(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connectZeroCopy()
		bounce := make([]byte, 32<<10)
		for range 100 {
			var view socket.View
			require.NoError(t, a.Reserve(&view, bounce, false))
			require.GreaterOrEqual(t, len(view.Bytes), len(bounce))
			_, err := a.Commit(&view, 1400)
			require.NoError(t, err)
			_, err = io.CopyN(io.Discard, b, 1400)
			require.NoError(t, err)
		}
	})
}

func TestWindowThatCannotBeOnTheHeapStillGrows(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connect()
		b.noHeap = true
		const size = 4 << 20
		go a.write(noise(size))
		for left := size; left > 0; {
			view := b.peek(socket.Copier)
			require.NoError(t, b.Consume(view, len(view.Bytes)))
			left -= len(view.Bytes)
			awaitRegistrar()
		}
		assert.Greater(t, b.pinned(), 1<<20)
	})
}
