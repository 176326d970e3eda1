package shm

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/verbs"
)

func watchedBy(q *queue, id verbs.RequestID) *watch {
	w := &watch{queue: q, id: id, own: new(words), peer: new(words)}
	w.start()
	return w
}

func poll(t *testing.T, q *queue, most int) []verbs.Completion {
	batch := make([]verbs.Completion, most)
	count, err := q.Poll(batch)
	require.NoError(t, err)
	return batch[:count]
}

func TestBusyCarriersCrowdNoOtherOut(t *testing.T) {
	const carriers, batch = 9, 3
	q := newQueue()
	var watches []*watch
	for id := range verbs.RequestID(carriers) {
		watches = append(watches, watchedBy(q, id))
	}
	turns := map[verbs.RequestID]int{}
	for range 10 * carriers / batch {
		for _, w := range watches {
			w.own.head.Add(1)
		}
		for _, c := range poll(t, q, batch) {
			turns[c.ID]++
		}
	}
	for _, w := range watches {
		assert.Equal(t, 10, turns[w.id])
	}
}

func TestRoomIsNewsOnlyToTheStarved(t *testing.T) {
	q := newQueue()
	w := watchedBy(q, 1)
	w.peer.tail.Add(1)
	require.Empty(t, poll(t, q, 2))
	w.setStarved(true)
	require.Len(t, poll(t, q, 2), 1)
	require.Empty(t, poll(t, q, 2))
}

func TestQuietCarrierIsLeftToItsDoorbell(t *testing.T) {
	q := newQueue()
	w := watchedBy(q, 1)
	require.NotZero(t, w.own.attention.Load())
	for range quietLimit + 1 {
		poll(t, q, 1)
	}
	require.Empty(t, q.watched)
	require.Zero(t, w.own.attention.Load())

	require.NoError(t, q.Arm())
	w.own.head.Add(1)
	w.alert()
	require.NoError(t, q.Wait(t.Context()))
	require.Len(t, poll(t, q, 1), 1)
}
