package poller

import (
	"context"
	"errors"
	"net"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/verbs"
)

// A quietCQ raises no events, so only callers see its completions.
type quietCQ struct {
	entries chan verbs.Completion
	closed  chan struct{}
}

func (cq quietCQ) Poll(completions []verbs.Completion) (count int, _ error) {
	for ; count < len(completions) && len(cq.entries) > 0; count++ {
		completions[count] = <-cq.entries
	}
	return count, nil
}

func (quietCQ) Arm() error { return nil }

func (cq quietCQ) Wait(context.Context) error {
	<-cq.closed
	return net.ErrClosed
}

func (cq quietCQ) Close() error {
	close(cq.closed)
	return nil
}

type collector struct {
	mu      sync.Mutex
	runs    [][]uint32 // the owner's halves of the IDs
	failure error
}

func (c *collector) Complete(completions []verbs.Completion) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var run []uint32
	for _, completion := range completions {
		run = append(run, uint32(completion.ID))
	}
	c.runs = append(c.runs, run)
}

func (c *collector) Fail(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = cause
}

func withTwoSlots(t *testing.T, test func(*testing.T, *Pool, [2]Slot)) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(1000, func(entries int) (CQ, error) {
			return quietCQ{make(chan verbs.Completion, entries), make(chan struct{})}, nil
		})
		defer pool.Close()
		var slots [2]Slot
		for i := range slots {
			var err error
			slots[i], err = pool.Reserve(10)
			require.NoError(t, err)
		}
		synctest.Wait() // the event loop sleeps
		test(t, pool, slots)
	})
}

func TestCompletionsGoToTheirSlotsInRuns(t *testing.T) {
	withTwoSlots(t, func(t *testing.T, _ *Pool, slots [2]Slot) {
		var a, b collector
		slots[0].Attach(&a)
		slots[1].Attach(&b)
		complete := func(owners ...int) {
			for i, owner := range owners {
				slots[0].CQ().(quietCQ).entries <- verbs.Completion{ID: slots[owner].BaseID() | verbs.RequestID(i)}
			}
			slots[0].Drain()
		}
		complete(0, 0, 1, 0)
		slots[0].Detach()
		complete(0, 1)
		assert.Equal(t, [][]uint32{{0, 1}, {3}}, a.runs)
		assert.Equal(t, [][]uint32{{2}, {1}}, b.runs)
	})
}

func TestRetireFailsHandlersThatAttachLaterToo(t *testing.T) {
	withTwoSlots(t, func(t *testing.T, pool *Pool, slots [2]Slot) {
		var before, after collector
		removed := errors.New("removed")
		slots[0].Attach(&before)
		require.False(t, pool.Retire(removed))
		slots[1].Attach(&after)
		require.ErrorIs(t, before.failure, removed)
		require.ErrorIs(t, after.failure, removed)

		slots[0].Free()
		require.False(t, pool.Retire(removed))
		slots[1].Free()
		require.True(t, pool.Retire(removed))
	})
}

func TestSlotsSpreadOverSomeCQsAndShareWhenNoMoreCanBeMade(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(64))
	for available, want := range map[int][]int{9: {2, 2, 1, 1}, 2: {3, 3}} {
		pool := NewPool(10_000, func(entries int) (CQ, error) {
			if available--; available < 0 {
				return nil, errors.New("no memory")
			}
			assert.Equal(t, minQueueEntries, entries)
			return quietCQ{nil, make(chan struct{})}, nil
		})
		pool.Spread()
		for range 6 {
			_, err := pool.Reserve(10)
			require.NoError(t, err)
		}
		var slots []int
		for _, usage := range pool.Usage() {
			slots = append(slots, usage.Slots)
		}
		assert.Equal(t, want, slots)
		require.NoError(t, pool.Close())
	}
}
