package integration

import (
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func TestEmulatedDialerWithControlSharesOnlyWithItself(t *testing.T) {
	onFailoverRig(t, func(r *failoverRig) {
		r.open()
		for trunks := 2; trunks <= 3; trunks++ {
			r.client.SetConfig(rconn.Config{Control: func(string, string, syscall.RawConn) error { return nil }})
			r.open()
			r.open()
			require.Equal(r.t, trunks, queuePairsOn(r.client))
		}

		r.client.SetConfig(rconn.Config{Control: func(string, string, syscall.RawConn) error { return nil }})
		once, _ := r.open()
		require.NoError(r.t, once.Close())
		time.Sleep(2 * time.Second)
		require.Equal(r.t, 3, queuePairsOn(r.client), "a dialer that was used once has left a trunk")
	})
}

func TestEmulatedFailoverAsksControlAboutOtherAddresses(t *testing.T) {
	onFailoverRig(t, func(r *failoverRig) {
		var allowed atomic.Bool
		r.client.SetConfig(rconn.Config{Control: func(_, address string, _ syscall.RawConn) error {
			if netip.MustParseAddrPort(address).Addr() != r.server.Addr() && !allowed.Load() {
				return errForbidden
			}
			return nil
		}})
		r.addDevices("198.51.100.1", "198.51.100.2")
		r.start(1)
		r.link().Via(r.server.Addr()).CutRDMA()
		time.Sleep(time.Minute)
		require.NoError(r.t, r.load.on(rconn.TCP, fallback.PathFailed))
		allowed.Store(true)
		r.awaitRDMA()
	})
}
