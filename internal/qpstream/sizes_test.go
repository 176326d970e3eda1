package qpstream

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestChosenBuffersNeitherGrowNorShrink(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.sizes = [2]Sizes{{SendBuffer: 20_000}, {ReceiveBuffer: 100_001}}
		a, b := n.connect()
		require.Len(t, a.out.ring.bytes, 32<<10)
		require.EqualValues(t, 50_001, b.Hello().First.Length)
		want := [2]int{a.pinned(), b.pinned()}
		for range 2 {
			a.stream(2 << 20)
			require.Equal(t, want, [2]int{a.pinned(), b.pinned()})
			time.Sleep(3 * idleTick)
		}
		b.stream(2 << 20)
		require.Greater(t, a.pinned(), 1<<20, "the other direction still grows")
	})
}

func TestQueuesAreSharedByDepth(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		for _, depth := range []int{250, 250, 250, maxDepth, 0} {
			n.sizes[0] = Sizes{SendDepth: depth, ReceiveDepth: depth}
			a, b := n.connect()
			a.stream(100)
			b.stream(100)
		}
		var use [][2]int
		for _, q := range n.pools[0].Usage() {
			use = append(use, [2]int{q.Reserved, q.Entries})
		}
		assert.Equal(t, [][2]int{{1000, 1023}, {562, 2047}, {65534, 65534}}, use)
	})
}

func TestFootprintFollowsTheSizes(t *testing.T) {
	require.InDelta(t, 48<<10, Sizes{}.Footprint(), 128)
	for _, sizes := range []Sizes{{SendDepth: 4000}, {ReceiveDepth: 8000}, {InlineSize: 16 << 10}, {SendBuffer: 1 << 20}, {ReceiveBuffer: 1 << 20}} {
		assert.Greater(t, sizes.Footprint(), 1<<20, "%+v", sizes)
	}
}

// Toward C on iWARP a descriptor's length is loaded atomically, which arm64 does
// only at an aligned address.
func TestTableIsAlignedBehindAnyWindow(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.sizes[1].ReceiveBuffer = 4097
		a, b := n.connect()
		require.Zero(t, b.Hello().Table.Address%8)
		b.stream(100_000)
		b.offer(0, 10)
		a.offer(0, 10)
		b.place(noise(10), 0)
	})
}
