package qpstream

import (
	"bytes"
	"io"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/counters"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

const idleMemory = 16 << 10

// awaitRegistrar returns when streams have registered and freed what was due, since fake
// time passes only while every goroutine waits.
func awaitRegistrar() { time.Sleep(time.Microsecond) }

// stream sends bytes to the peer, which reads them.
func (e *end) stream(size int) {
	data, got := noise(size), make([]byte, size)
	var reading sync.WaitGroup
	reading.Go(func() {
		for piece := range slices.Chunk(got, busyBytes) {
			if _, err := io.ReadFull(e.peer, piece); !assert.NoError(e.t, err) {
				return
			}
			if size > busyBytes {
				awaitRegistrar()
			}
		}
	})
	e.write(data)
	reading.Wait()
	require.True(e.t, bytes.Equal(data, got))
}

func TestMemoryGrowsWhileStreamingAndShrinksWhenIdle(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connect()
		for range 100 {
			a.stream(300)
		}
		require.LessOrEqual(t, max(a.pinned(), b.pinned()), idleMemory, "small messages need no more")
		for range 3 {
			for range 3 {
				a.stream(4 << 20)
				time.Sleep(idleTick * 3 / 4) // never to a tick's own instant, where the order is open
				settle()
				require.InDelta(t, 1<<20, a.pinned(), idleMemory)
				require.InDelta(t, 2<<20, b.pinned(), idleMemory)
			}
			require.Equal(t, b.pinned(), b.Counters().Registered)
			time.Sleep(2 * idleTick)
			settle()
			require.LessOrEqual(t, max(a.pinned(), b.pinned()), idleMemory)
			require.False(t, a.shrinkTimer != nil || b.shrinkTimer != nil, "an idle stream should have no timer but keep-alive")
		}
	})
}

func TestWindowThatCHasIsFreedOnceItIsFilled(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.likeC = true
		a, b := n.connect()
		a.stream(2 << 20)
		time.Sleep(3 * idleTick)
		require.Greater(t, b.pinned(), 1<<20)
		for range 2 << 20 / 400 {
			a.stream(400)
		}
		a.stream(400)
		awaitRegistrar()
		require.LessOrEqual(t, b.pinned(), idleMemory)
	})
}

func TestReclaimTakesMemoryBackAtOnceAndLosesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connect()
		a.stream(2 << 20)
		a.write(noise(100 << 10))
		for _, pool := range n.pools {
			pool.Reclaim()
		}
		settle()
		n.pools[0].Reclaim()
		settle()
		require.LessOrEqual(t, max(a.pinned(), b.pinned()), idleMemory)
		require.False(t, n.pools[0].Reclaim() || n.pools[1].Reclaim())
		require.NoError(t, a.Close())
		b.requireRest(noise(100<<10), nil)
	})
}

func TestReturnThatWasNotAskedForIsAViolation(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connect()
		_, err := endQP{a}.PostSend([]verbs.SendRequest{{Op: verbs.OpWriteImmediate, Immediate: uint32(rsocket.Returned)}})
		require.NoError(t, err)
		b.requireRest(nil, syscall.EPROTO)
	})
}

func TestCreditsTravelWithData(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connect()
		before := a.Counters().Doorbells
		const rounds = 10 * queueDepth
		for range rounds {
			a.stream(1)
			b.stream(1)
		}
		settle()
		assert.Equal(t, counters.Counters{
			BytesSent: rounds, BytesReceived: rounds, InlineSends: rounds, Doorbells: before + rounds, Registered: a.pinned(),
		}, a.Counters())
	})
}

func TestStallIsTimed(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connect()
		data := a.clog()
		time.Sleep(time.Minute)
		require.NoError(t, a.CloseWrite())
		b.requireRest(data, nil)
		time.Sleep(time.Minute)
		assert.InDelta(t, time.Minute, a.Counters().CreditStall, float64(time.Second))
	})
}

func TestSlowReaderOfTheOverflowIsNoFlood(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.sizes[1].ReceiveDepth = minDepth
		a, b := n.connect()
		a.write(noise(overflowLimit))
		piece := make([]byte, windowSteps[0].after)
		for range overflowLimit / len(piece) {
			_, err := io.ReadFull(b, piece)
			require.NoError(t, err)
			time.Sleep(3 * idleTick)
		}
		a.stream(1)
	})
}
