package integration

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// On the fake clock, a link with no delay is fast enough to make any trunk busy.
func TestEmulatedBusyTrunkGetsASpareThatAcceptNeverSees(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(8))
	onFailoverRig(t, func(r *failoverRig) {
		r.link().SetDelay(0)
		client, server := r.open()
		requireHashedTransfer(t, client, server, 40<<20)
		r.open()
		time.Sleep(500 * time.Millisecond)
		require.Equal(t, 2, queuePairsOn(r.client))

		client, server = r.open()
		require.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
		requireHashedTransfer(t, client, server, 1<<20)
		r.link().CutRDMA()
		requireHashedTransfer(t, server, client, 1<<20)
		r.link().Restore()
	})
}
