package qpstream

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/poller"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// offer returns when the peer has heard of the mapping.
func (e *end) offer(offset int64, size int) rsocket.MappedBuffer {
	m, err := e.Map(offset, size)
	require.NoError(e.t, err)
	e.stream(1)
	return m
}

func (e *end) place(data []byte, offset int64) {
	n, err := e.WriteAt(data, offset)
	require.NoError(e.t, err)
	require.Len(e.t, data, n)
}

func TestPlacedBytesArriveBeforeWhatIsWrittenLater(t *testing.T) {
	for _, inline := range []int{0, inlineSize} {
		inBubble(t, func(t *testing.T, n *network) {
			n.inline, n.scarce = [2]int{inline, inline}, inline == 0
			a, b := n.connect()
			m := b.offer(1<<40, 2<<20)
			for _, size := range []int{1, inlineSize, inlineSize + 1, baseRing, 100_001, 2<<20 - 7} {
				a.setStalled(true)
				time.AfterFunc(time.Millisecond, func() { a.setStalled(false) })
				for range 2 * signalEvery { // the last of these wait in the ring
					a.write([]byte{1})
				}
				a.place(noise(size), 1<<40+7)
				a.write([]byte{2})
				got := make([]byte, 2*signalEvery+1)
				_, err := io.ReadFull(b, got)
				require.NoError(t, err)
				require.Equal(t, append(bytes.Repeat([]byte{1}, 2*signalEvery), 2), got)
				require.True(t, bytes.Equal(noise(size), m.Bytes()[7:][:size]), size)
			}
			require.NoError(t, a.Drain(t.Context()))
			require.Equal(t, b.pinned(), b.Counters().Registered)
		})
	}
}

func TestWriteOutsideAMappingWritesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connect()
		first, second := b.offer(100, 100), b.offer(200, 100)
		for _, offset := range []int64{math.MinInt64, -1, 0, 99, 191, 291, 300, math.MaxInt64} {
			count, err := a.WriteAt(noise(10), offset)
			require.ErrorIs(t, err, rsocket.ErrNotMapped, offset)
			require.Zero(t, count)
		}
		a.stream(1)
		require.Equal(t, make([]byte, 100), first.Bytes())
		require.Equal(t, make([]byte, 100), second.Bytes())
	})
}

func TestBadMapNamesItsFault(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.sizes[0].PeerMappings = 2
		_, b := n.connect()
		refuse := func(offset int64, size int, fault string) {
			_, err := b.Map(offset, size)
			require.ErrorContains(t, err, fault)
		}
		m := b.offer(10, 10)
		refuse(0, 0, "the range is 1 to")
		refuse(-1, 1, "the range is 0 to")
		refuse(math.MaxInt64, 1, "the range is 0 to")
		refuse(19, 5, "overlap the mapping of 10 at 10")
		b.offer(0, 10)
		refuse(20, 1, "the peer takes 2 mappings")
		require.NoError(t, m.Unmap())
		require.ErrorIs(t, m.Unmap(), rsocket.ErrUnmapped)
		b.offer(19, 5)
	})
}

// More mappings than there are credits, or than a sequence counts in a byte.
func TestMappingLeaksNoCreditsOrMemory(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connect()
		for i := range 300 {
			m := b.offer(0, 1000)
			a.place(noise(i+1), 0)
			require.NoError(t, m.Unmap())
			require.Equal(t, noise(i+1), m.Bytes()[:i+1], "what was on its way is placed, and stays")
			_, err := a.WriteAt(noise(1), 0)
			require.ErrorIs(t, err, rsocket.ErrNotMapped)
		}
		require.LessOrEqual(t, b.pinned(), idleMemory+4096)
	})
}

func TestUnmapDuringAWriteIsACleanError(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.scarce = true
		a, b := n.connect()
		m, data := b.offer(0, 1<<20), noise(1<<20)
		a.setStalled(true)
		var writing sync.WaitGroup
		var placed int
		writing.Go(func() {
			var err error
			placed, err = a.WriteAt(data, 0)
			assert.ErrorIs(t, err, rsocket.ErrNotMapped)
		})
		settle()
		time.AfterFunc(time.Second, func() { a.setStalled(false) })
		require.InDelta(t, time.Second, elapsed(func() { require.NoError(t, m.Unmap()) }), float64(2*poller.StandByTick))
		writing.Wait()
		require.Positive(t, placed)
		require.True(t, bytes.Equal(append(data[:placed], make([]byte, 1<<20-placed)...), m.Bytes()))
		a.stream(10)
	})
}

func TestUnmapDoesNotWaitForAReader(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connect()
		m := b.offer(0, 10)
		a.clog()
		b.write(noise(takenUnread + 500))
		require.Less(t, elapsed(func() { require.NoError(t, m.Unmap()) }), rsocket.UnmapWait)
	})
}

func TestPeerThatDoesNotStopIsShutOut(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connect()
		m := b.offer(0, 10)
		a.setStalled(true)
		a.place(noise(10), 0)
		require.Equal(t, rsocket.UnmapWait, elapsed(func() { require.NoError(t, m.Unmap()) }))
		a.setStalled(false)
		a.requireRest(nil, syscall.ECONNRESET)
		require.Equal(t, make([]byte, 10), m.Bytes())
	})
}

func TestCloseUnmapsAndWakesAWriter(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.scarce = true
		a, b := n.connect()
		m := b.offer(0, 1<<20)
		a.setStalled(true)
		require.NoError(t, a.SetWriteDeadline(time.Now().Add(time.Second)))
		_, err := a.WriteAt(noise(1<<20), 0)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)

		require.NoError(t, a.SetWriteDeadline(time.Time{}))
		closed := make(chan struct{})
		time.AfterFunc(time.Second, func() {
			defer close(closed)
			assert.NoError(t, b.Close())
		})
		_, err = a.WriteAt(noise(1<<20), 0)
		require.ErrorIs(t, err, syscall.EPIPE)
		<-closed
		require.False(t, b.inRegion(m.Bytes()))
		require.NoError(t, m.Unmap())
		_, err = b.Map(0, 1)
		require.ErrorIs(t, err, net.ErrClosed)
		_, err = a.Map(0, 1)
		require.ErrorIs(t, err, syscall.EPIPE)
	})
}

func TestCIsToldOfMappingsWithNoMessage(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.likeC, n.sizes[0].PeerMappings = true, 1
		a, b := n.connect()
		receives := len(b.posted)
		for offset := range int64(100) {
			m, err := b.Map(offset, 10)
			require.NoError(t, err)
			require.EqualValues(t, offset, binary.LittleEndian.Uint64(a.memory.mappingTable))
			require.EqualValues(t, 10, binary.LittleEndian.Uint32(a.memory.mappingTable[20:]))
			require.NoError(t, m.Unmap())
			require.Equal(t, make([]byte, rsocket.MappingSize), a.memory.mappingTable)
		}
		for _, request := range b.posted[receives:] {
			require.Equal(t, verbs.OpWrite, request.Op)
		}
	})
}

func TestBadMappingMessageIsAViolation(t *testing.T) {
	for fault, message := range map[string]rsocket.Message{
		"its mapping is empty":         rsocket.Mapped.About(1),
		"entry 8 of a table of 8":      rsocket.Mapped.About(8),
		"which was not mapped":         rsocket.Unmapping.About(0),
		"entry 0, which was not being": rsocket.Unmapped.About(0),
		"entry 9, which was not being": rsocket.Unmapped.About(9),
		"unknown mapping message":      rsocket.MapVerb(3).About(0),
	} {
		inBubble(t, func(t *testing.T, n *network) {
			a, b := n.connect()
			b.offer(0, 10)
			_, err := endQP{a}.PostSend([]verbs.SendRequest{{Op: verbs.OpWriteImmediate, Immediate: uint32(message)}})
			require.NoError(t, err)
			_, err = b.Read(make([]byte, 1))
			require.ErrorIs(t, err, syscall.EPROTO)
			require.ErrorContains(t, err, fault)
		})
	}
}

func TestDrainFailsForPlacedBytesThatCrossAClose(t *testing.T) {
	for _, size := range []int{10, baseRing} { // the second asks for a completion
		inBubble(t, func(t *testing.T, n *network) {
			a, b := n.connect()
			m := b.offer(0, size)
			a.setStalled(true)
			a.place(noise(size), 0)
			require.NoError(t, b.Close())
			settle()
			require.ErrorIs(t, a.Drain(t.Context()), syscall.EPIPE)
			require.Equal(t, make([]byte, size), m.Bytes())
		})
	}
}

func TestDrainSucceedsForPlacedBytesThatCameBeforeAClose(t *testing.T) {
	for name, follow := range map[string]func(*end, rsocket.MappedBuffer) error{
		"data":  func(a *end, _ rsocket.MappedBuffer) error { a.stream(1); return nil },
		"EOF":   func(a *end, _ rsocket.MappedBuffer) error { return a.CloseWrite() },
		"unmap": func(_ *end, m rsocket.MappedBuffer) error { return m.Unmap() },
	} {
		inBubble(t, func(t *testing.T, n *network) {
			a, b := n.connect()
			m := b.offer(0, 10)
			a.place(noise(10), 0)
			require.NoError(t, follow(a, m))
			require.NoError(t, b.Close())
			settle()
			require.NoError(t, a.Drain(t.Context()), name)
		})
	}
}

func TestUnmapOutlastsARunOfRetriesEachWay(t *testing.T) {
	const run = 8 * 2147 * time.Millisecond // at the longest AckTimeout
	inBubble(t, func(t *testing.T, n *network) {
		n.keepAlive = -1
		a, b := n.connect()
		m := b.offer(0, 10)
		a.setStalled(true)
		b.setStalled(true)
		a.place(noise(10), 0)
		time.AfterFunc(run, func() { b.setStalled(false) })
		time.AfterFunc(2*run, func() { a.setStalled(false) })
		require.NoError(t, m.Unmap())
		require.Equal(t, noise(10), m.Bytes())
		a.stream(1)
	})
}
