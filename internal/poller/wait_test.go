package poller

import (
	"context"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// An eventCQ raises one event for each Arm, and counts who takes them. It is its own Napper.
type eventCQ struct {
	quietCQ
	armed               atomic.Bool
	events, interrupted chan struct{}
	byLoop, byNap       atomic.Int32
}

func (cq *eventCQ) Arm() error {
	cq.armed.Store(true)
	return nil
}

func (cq *eventCQ) complete(s *Slot) {
	if cq.entries <- (verbs.Completion{ID: s.BaseID()}); cq.armed.Swap(false) {
		cq.events <- struct{}{}
	}
}

func (cq *eventCQ) Wait(context.Context) error {
	select {
	case <-cq.events:
		cq.byLoop.Add(1)
		return nil
	case <-cq.closed:
		return net.ErrClosed
	}
}

func (cq *eventCQ) Nap(limit time.Duration) bool {
	select {
	case <-cq.events:
		cq.byNap.Add(1)
	case <-cq.interrupted:
	case <-time.After(limit):
		return false
	}
	return true
}

func (cq *eventCQ) Interrupt() {
	select {
	case cq.interrupted <- struct{}{}:
	default:
	}
}

// A caller is a slot's handler, and one that waits on it.
type caller struct {
	Slot
	*socket.Waiter
	policy Policy
}

func (c *caller) Complete([]verbs.Completion) { c.Wake() }
func (*caller) Fail(error)                    {}

// waitFor returns how long the wait took, if something happens after a delay.
func (c *caller) waitFor(delay time.Duration, happen func()) time.Duration {
	start := time.Now()
	time.AfterFunc(delay, happen)
	c.Wait(&c.policy, c.Waiter)
	took := time.Since(start)
	synctest.Wait()
	return took
}

func withCallers(t *testing.T, test func(*testing.T, *eventCQ, *caller, *caller)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	synctest.Test(t, func(t *testing.T) {
		cq := &eventCQ{
			quietCQ: quietCQ{make(chan verbs.Completion, 16), make(chan struct{})},
			events:  make(chan struct{}, 1024), interrupted: make(chan struct{}, 1),
		}
		pool := NewPool(1000, func(int) (CQ, error) { return cq, nil })
		defer pool.Close()
		newCaller := func() *caller {
			slot, err := pool.Reserve(8)
			require.NoError(t, err)
			c := &caller{Slot: slot, Waiter: socket.NewWaiter()}
			c.SetNapper(cq)
			c.Attach(c)
			return c
		}
		test(t, cq, newCaller(), newCaller())
	})
}

const answerTime = 100 * time.Microsecond

func TestLoneCallerTakesItsOwnEvents(t *testing.T) {
	withCallers(t, func(t *testing.T, cq *eventCQ, c, _ *caller) {
		for range 500 {
			require.Equal(t, answerTime, c.waitFor(answerTime, func() { cq.complete(&c.Slot) }))
		}
		require.Greater(t, cq.byNap.Load(), cq.byLoop.Load())
		require.Zero(t, c.queue.subscribers.Load())
	})
}

// As a deadline or a Close does.
func TestWakeEndsANapAtOnce(t *testing.T) {
	withCallers(t, func(t *testing.T, cq *eventCQ, c, _ *caller) {
		for range 200 {
			c.waitFor(answerTime, func() { cq.complete(&c.Slot) })
			require.Equal(t, answerTime, c.waitFor(answerTime, c.Wake))
		}
		require.NotZero(t, cq.byNap.Load())
	})
}

func TestAnswerAfterANapIsNotLeftToATick(t *testing.T) {
	withCallers(t, func(t *testing.T, cq *eventCQ, c, _ *caller) {
		for delay := range 300 {
			after := time.Duration(1+delay%7*delay%50) * answerTime
			require.Equal(t, after, c.waitFor(after, func() { cq.complete(&c.Slot) }))
		}
	})
}

func TestCallerWhoParksDuringANapIsServedAfterIt(t *testing.T) {
	withCallers(t, func(t *testing.T, cq *eventCQ, first, second *caller) {
		for range 100 {
			for range 3 {
				first.waitFor(answerTime, func() { cq.complete(&first.Slot) })
			}
			took := make(chan time.Duration)
			time.AfterFunc(answerTime/2, func() {
				start := time.Now()
				second.Wait(&second.policy, second.Waiter)
				took <- time.Since(start)
			})
			first.waitFor(answerTime, func() { cq.complete(&first.Slot) })
			time.Sleep(answerTime / 2)
			cq.complete(&second.Slot)
			require.Equal(t, answerTime, <-took)
		}
		require.NotZero(t, cq.byNap.Load())
	})
}

func TestSoftwareDeviceIsNotLentTheCPUAfterALoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scheduler{crowdedUntil: time.Now().Add(time.Second)}
		require.False(t, s.lendCPU())
		time.Sleep(time.Second)
		require.True(t, s.lendCPU())
	})
}
