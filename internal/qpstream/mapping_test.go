package qpstream

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// bare is a connection as with C.
func (n *network) bare() (a, b *end) {
	n.likeC = true
	return n.connect()
}

// offer returns when the peer has the mapping. We send no message about one, as C would.
func (e *end) offer(offset int64, size int) rsocket.MappedBuffer {
	m, err := e.Map(offset, size)
	require.NoError(e.t, err)
	e.stream(1)
	e.peer.Lock()
	defer e.peer.Unlock()
	require.NoError(e.t, e.peer.mappings.targets.Add(m.(*Mapping).entry, e.peer.memory.mappingTable))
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
			a, b := n.bare()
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
		a, b := n.bare()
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
		_, b := n.bare()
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

func TestMappingLeaksNoMemory(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.bare()
		for i := range 300 {
			m := b.offer(0, 1000)
			a.place(noise(i+1), 0)
			require.NoError(t, m.Unmap())
			require.Equal(t, noise(i+1), m.Bytes()[:i+1], "what was placed stays")
		}
		require.LessOrEqual(t, b.pinned(), idleMemory+4096)
	})
}

func TestUnmapDoesNotWaitForAReader(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.bare()
		m := b.offer(0, 10)
		a.clog()
		b.write(noise(takenUnread + 500))
		require.Less(t, elapsed(func() { require.NoError(t, m.Unmap()) }), rsocket.UnmapWait)
	})
}

func TestCloseUnmapsAndWakesAWriter(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.scarce = true
		a, b := n.bare()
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
	for fault, entry := range map[string]uint32{"its mapping is empty": 1, "entry 8 of a table of 8": 8, "unknown opcode 6": 0} {
		inBubble(t, func(t *testing.T, n *network) {
			n.likeC = entry > 0 // a trunk has its own
			a, b := n.connect()
			_, err := endQP{a}.PostSend([]verbs.SendRequest{{Op: verbs.OpWriteImmediate, Immediate: uint32(rsocket.OpMap)<<29 | entry}})
			require.NoError(t, err)
			_, err = b.Read(make([]byte, 1))
			require.ErrorIs(t, err, syscall.EPROTO)
			require.ErrorContains(t, err, fault)
		})
	}
}
