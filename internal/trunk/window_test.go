package trunk

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWindowFollowsTheReader(t *testing.T) {
	over(t, link{}, func(r *rig) {
		client, server := r.pair()
		r.requireCarries(client, server, len(noise))
		require.EqualValues(r, maxWindow-initialWindow, budgetInUse.Load())
		held := len(r.fill(client, maxBody))
		require.Greater(r, held, maxWindow*3/4)
		require.LessOrEqual(r, held, maxWindow)

		go client.Write(noise) //nolint:errcheck // it is reset at the end
		for buffer := make([]byte, maxBody); budgetInUse.Load() > 0; {
			time.Sleep(slowWindow)
			_, err := io.ReadFull(server, buffer)
			require.NoError(r, err)
			synctest.Wait()
			require.LessOrEqual(r, int64(server.unread.Len()), initialWindow+budgetInUse.Load())
			if client.Counters().BytesSent >= uint64(held+2*len(noise)) {
				go client.Write(noise) //nolint:errcheck // likewise
			}
		}
		require.Equal(r, initialWindow, server.window.size)
	})
}

func TestStalledReadersTakeOnlyAQuarterOfTheBudget(t *testing.T) {
	windows := make([]window, 1000)
	for i := range windows {
		w := &windows[i]
		*w = newWindow(0)
		w.arrive(initialWindow)
		w.growIfFull()
		defer w.chargeAtMost(0)
	}
	assert.Equal(t, roomyWindow, windows[100].size)
	assert.Equal(t, initialWindow, windows[999].size)
	assert.InDelta(t, windowBudget/4, budgetInUse.Load(), roomyWindow)
}

func TestCloseReadKeepsTheWindowOpen(t *testing.T) {
	over(t, link{}, func(r *rig) {
		client, server := r.pair()
		r.fill(client, maxBody)
		require.NoError(r, server.CloseRead())
		r.write(client, noise)
		synctest.Wait()
		require.NoError(r, server.Close())
		r.requireRest(client, nil, nil)
		require.NoError(r, client.Drain(r.Context()))
	})
}

func TestFixedWindowStays(t *testing.T) {
	for option, want := range map[int]int{1: initialWindow, 300_000: 300_000, 2 * maxWindow: maxWindow} {
		over(t, link{}, func(r *rig) {
			r.options.Window = option
			client, server := r.pair()
			require.Len(r, r.fill(server, maxBody), want)
			_, err := io.CopyN(io.Discard, client, int64(want))
			require.NoError(r, err)
			r.requireCarries(server, client, 1<<20)
			assert.LessOrEqual(r, len(r.fill(server, maxBody)), want)
			assert.Zero(r, budgetInUse.Load())
		})
	}
}

func TestBudgetIsChargedUntilTheBytesAreGone(t *testing.T) {
	for name, end := range map[string]func(r *rig, client *Stream){
		"close":   func(_ *rig, client *Stream) { _ = client.Close() },
		"reset":   func(_ *rig, client *Stream) { client.Reset() },
		"failure": func(r *rig, _ *Stream) { r.carriers[0].fail() },
	} {
		t.Run(name, func(t *testing.T) {
			over(t, link{}, func(r *rig) {
				client, server := r.pair()
				r.requireCarries(client, server, 2<<20)
				held := len(r.fill(client, maxBody))
				end(r, client)
				synctest.Wait()
				require.EqualValues(r, held-initialWindow, budgetInUse.Load())
				n, _ := io.Copy(io.Discard, server)
				require.EqualValues(r, held, n)
				require.Zero(r, budgetInUse.Load())
			})
		})
	}
}

func TestWindowsTogetherStayWithinTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		windows, grown := make([]window, 2000), 0
		for i := range windows {
			w := &windows[i]
			*w = newWindow(0)
			for range 10 {
				w.consume(w.size)
			}
			grown += w.size - initialWindow
		}
		assert.LessOrEqual(t, grown, windowBudget)
		assert.EqualValues(t, grown, budgetInUse.Load())
		assert.Equal(t, maxWindow, windows[0].size)
		assert.Greater(t, windows[200].size, initialWindow, "the first must not take it all")
		for i := range windows {
			windows[i].chargeAtMost(0)
		}
		assert.Zero(t, budgetInUse.Load())
	})
}
