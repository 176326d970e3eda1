package trunk

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// onCores runs a test as on a larger machine.
func onCores(t *testing.T, cores int, test func(*rig)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
	over(t, link{}, test)
}

// loadedPair opens a stream, and moves two samples over it in the given time.
func (r *rig) loadedPair(request Request, within time.Duration) *Trunk {
	client, err := r.try(r.Context(), 0, request)
	require.NoError(r, err)
	server := r.accept()
	const steps = 16
	for range steps {
		r.requireCarries(server, client, 2*loadSample/steps)
		time.Sleep(within / steps)
	}
	synctest.Wait()
	return client.trunk
}

func TestBusyTrunksGetCompanyUpToALimit(t *testing.T) {
	onCores(t, 8, func(r *rig) {
		first := r.loadedPair(r.request(), time.Second)
		require.Same(r, first, r.loadedPair(r.request(), 0))
		require.Len(r, r.carriers, 1, "a slow stream is no load")

		s, begun := r.dialer.Open(r.Context(), 0)
		require.Nil(r, s)
		require.Nil(r, begun, "only Dial can ask for a spare")
		require.Same(r, first, r.loadedPair(r.request(), 0), "the dial does not wait for it")
		second := r.loadedPair(r.request(), 0)
		require.NotSame(r, first, second)
		require.Same(r, second, r.loadedPair(r.request(), 0), "it has fewer streams")
		require.Len(r, r.carriers, 2)

		time.Sleep(busySpan)
		require.Same(r, first, r.dial(0).trunk)
	})
}

func TestSpareThatFailsCostsNoDial(t *testing.T) {
	onCores(t, 8, func(r *rig) {
		tries, request := 0, r.request()
		request.ConnectSpare = func(context.Context) (Carrier, error) {
			tries++
			return nil, errors.New("no memory")
		}
		for range 3 {
			r.loadedPair(request, 0)
		}
		require.Equal(r, 1, tries)
	})
}

func TestBusyTrunkStaysAloneWithoutConnectSpare(t *testing.T) {
	onCores(t, 8, func(r *rig) {
		request := r.request()
		request.ConnectSpare = nil
		first, second := r.loadedPair(request, 0), r.loadedPair(request, 0)
		require.Same(r, first, second)
		require.Len(r, r.carriers, 1)
	})
}
