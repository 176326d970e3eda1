package socket

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyTheLatestDeadlineCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, start := NewWaiter(), time.Now()
		w.Set(start.Add(time.Second))
		w.Set(start.Add(time.Minute))
		w.timerFired() // as the first timer would, had it been too late to stop it
		assert.False(t, w.Expired())

		<-w.Woken()
		assert.True(t, w.Expired())
		assert.Equal(t, time.Minute, time.Since(start))

		w.Set(time.Now().Add(time.Second))
		w.Set(time.Time{})
		time.Sleep(time.Hour)
		assert.False(t, w.Expired())
		assert.Empty(t, w.Woken())
	})
}

func TestPastAndDistantDeadlines(t *testing.T) {
	w := NewWaiter()
	w.Set(time.Unix(1, 0))
	assert.True(t, w.Expired())
	assert.Len(t, w.Woken(), 1)

	w.Set(time.Unix(1<<40, 0))
	w.timerFired()
	assert.False(t, w.Expired())
	w.Set(time.Time{})
}

func TestOnWakeIsCalledOnceOrCancelled(t *testing.T) {
	w, rounds := NewWaiter(), 20_000
	var calls atomic.Int32
	count := func() { calls.Add(1) }
	cancelled := 0
	var waking sync.WaitGroup
	for range rounds {
		waking.Go(w.Wake)
		w.OnWake(&count)
		if <-w.Woken(); w.CancelOnWake() {
			cancelled++
		}
	}
	waking.Wait()
	assert.Equal(t, rounds, cancelled+int(calls.Load()))
	assert.NotZero(t, calls.Load())
}
