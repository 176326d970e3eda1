package shm

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWhatEndsANap(t *testing.T) {
	for name, end := range map[string]func(napper, other *watch){
		"the peer":                   func(w, _ *watch) { (&carrier{peer: w.own}).wakePeer() },
		"an interrupt":               func(w, _ *watch) { w.Interrupt() },
		"another carrier's doorbell": func(_, other *watch) { other.alert() },
		"bytes that were left":       func(_, other *watch) { other.again() },
		"the carrier's end":          func(w, _ *watch) { w.stop() },
	} {
		t.Run(name, func(t *testing.T) {
			q := newQueue()
			w, other := watchedBy(q, 1), watchedBy(q, 2)
			require.NoError(t, q.Arm())
			woken := make(chan bool)
			go func() { woken <- w.Nap(time.Hour) }()
			for w.own.attention.Load() != napping {
				runtime.Gosched()
			}
			end(w, other)
			require.True(t, receiveFrom(t, woken))
			require.EqualValues(t, attentive, other.own.attention.Load(), "the caller polls for all again")
		})
	}
}

func TestInterruptIsKeptForOneNap(t *testing.T) {
	q := newQueue()
	w := watchedBy(q, 1)
	require.NoError(t, q.Arm())
	w.Interrupt()
	require.EqualValues(t, asleep, w.own.attention.Load(), "a late one must not silence the doorbell")
	require.True(t, w.Nap(time.Hour))
	require.Eventually(t, func() bool { return q.Arm() == nil && !w.Nap(time.Microsecond) }, time.Minute, time.Millisecond)
}
