package qpstream

import (
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/poller"
)

func TestPollingCallerLetsOtherGoroutinesRunOnOneCPU(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connect()
		ranDuringTheSpin := 0
		for range poller.YieldEvery / 2 {
			var writing sync.WaitGroup
			writing.Go(func() {
				if n.pools[1].Usage()[0].CallerPolling {
					ranDuringTheSpin++
				}
				_, err := a.Write([]byte("x"))
				assert.NoError(t, err)
			})
			_, err := b.Read(make([]byte, 1))
			require.NoError(t, err)
			writing.Wait()
		}
		assert.Greater(t, ranDuringTheSpin, poller.YieldEvery/4)
	})
}

// Only one caller polls at a time, so the others depend on it for their wake-ups.
func TestMoreWaitersThanCPUsAreAllWoken(t *testing.T) {
	for _, cpus := range []int{1, 2} {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cpus))
		inBubble(t, func(t *testing.T, n *network) {
			var ends [][2]*end
			for range 12 {
				a, b := n.connect()
				ends = append(ends, [2]*end{a, b})
			}
			// Time passes only if all are asleep, with a completion left to a timer.
			assert.Zero(t, elapsed(func() {
				var playing sync.WaitGroup
				for _, pair := range ends {
					playing.Go(func() {
						for range 200 {
							pair[0].stream(10)
							pair[1].stream(10)
						}
					})
				}
				playing.Wait()
			}))
		})
	}
}
