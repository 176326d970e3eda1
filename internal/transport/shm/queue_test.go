package shm

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/verbs"
)

// A stream that ends polls only so much before it takes its QP for empty.
func TestNoCompletionWaitsBehindMoreThanTwoSweeps(t *testing.T) {
	const neighbours, inFlight, last = 8, cellCount / 4, 1 << 20
	q := newQueue()
	ending, _ := connectedTo(t, q)
	var busy []*testPair
	for i := range neighbours {
		p, _ := connectedTo(t, q)
		for range inFlight {
			p.send(uint32(i))
		}
		busy = append(busy, p)
	}
	for range cellCount - 1 {
		ending.send(neighbours)
	}
	ending.send(last)

	// The neighbours send one more for each that is taken.
	batch := make([]verbs.Completion, inFlight)
	for polled := 0; ; polled += len(batch) {
		require.Less(t, polled, 2*(neighbours*inFlight+cellCount))
		count, err := q.Poll(batch)
		require.NoError(t, err)
		require.Len(t, batch, count)
		for _, c := range batch {
			if c.Immediate == last {
				return
			}
			if c.Immediate < neighbours {
				busy[c.Immediate].peer.offer(1)
				busy[c.Immediate].send(c.Immediate)
			}
		}
	}
}
