package integration

import (
	"context"
	"net/netip"
	"os"
	"runtime"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

func onFakeClock(t *testing.T, test func(*testing.T, twoHosts)) {
	synctest.Test(t, func(t *testing.T) { test(t, newTwoHosts(t, rconntest.MLX5, rconntest.MLX5)) })
}

func TestEmulatedStaleRejectionIsRetried(t *testing.T) {
	onFakeClock(t, func(t *testing.T, b twoHosts) {
		l := b.dedicated().listener(t)
		kernelOf(b.server).RejectAsStale(2)
		requireHashedTransfer(t, b.connect(t, l.Addr().String()), b.accept(t, l), 1000)

		kernelOf(b.server).RejectAsStale(1000)
		_, err := b.dial(bounded(t), "tcp", l.Addr().String())
		require.ErrorContains(t, err, "an earlier connection")
	})
}

func TestEmulatedTimeoutHoldsItsReason(t *testing.T) {
	onFakeClock(t, func(t *testing.T, b twoHosts) {
		l := b.listener(t)
		b.link().Cut()
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := b.dial(brief, "tcp", l.Addr().String())
		require.ErrorIs(t, err, context.DeadlineExceeded)
		requireDialCause(t, fallback.PeerSilent, err)
	})
}

func TestEmulatedDialLeavesAnyCommandThatIsStuck(t *testing.T) {
	for stuckAt, reached := 1, true; reached; stuckAt++ {
		onFakeClock(t, func(t *testing.T, b twoHosts) {
			l := b.listener(t)
			turns, release := make(chan struct{}, stuckAt-1), make(chan struct{})
			defer synctest.Wait()
			defer close(release)
			hold := func() error {
				select {
				case turns <- struct{}{}:
				case <-release:
				}
				return nil
			}
			kernelOf(b.client).InterceptCM(func(uverbs.CMCommand) error { return hold() })
			kernelOf(b.client).Intercept(func(uverbs.Command) error { return hold() })

			brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			begun := time.Now()
			_, err := b.dial(brief, "tcp", l.Addr().String())
			if reached = err != nil; reached {
				require.ErrorIs(t, err, context.DeadlineExceeded)
				require.Less(t, time.Since(begun), 150*time.Millisecond)
			}
			require.True(t, reached || stuckAt > 10, "the commands are not held up")
		})
	}
}

func TestEmulatedDeadConnectionTimesOutOnce(t *testing.T) {
	onFakeClock(t, func(t *testing.T, b twoHosts) {
		client, _ := b.pair(t)
		b.link().Cut()
		write(t, client, []byte("lost"))
		require.ErrorIs(t, readError(client), syscall.ETIMEDOUT)
		require.ErrorIs(t, client.(drainable).Drain(t.Context()), syscall.ETIMEDOUT)

		require.ErrorIs(t, readError(client), syscall.ECONNRESET)
		require.ErrorIs(t, writeError(client), syscall.EPIPE)
		for _, err := range []error{client.(drainable).Drain(t.Context()), client.CloseWrite()} {
			require.Error(t, err)
			assert.False(t, os.IsTimeout(err), err)
		}
	})
}

// The runtime ends a process that touches a bubble's channel from outside.
func TestEmulatedConnectionCanBeDroppedOnAFakeClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := rconntest.NewFabric()
		defer fabric.Close()
		host, err := fabric.AddHost(rconntest.MLX5, netip.MustParseAddr("192.0.2.1"))
		require.NoError(t, err)
		l, err := host.Listen("tcp", "192.0.2.1:80")
		require.NoError(t, err)
		_, err = host.DialContext(t.Context(), "tcp", l.Addr().String())
		require.NoError(t, err)
	})
	for range 3 {
		runtime.GC()
		time.Sleep(10 * time.Millisecond)
	}
}

func TestEmulatedDiallerCannotClaimAnotherAddress(t *testing.T) {
	onFakeClock(t, func(t *testing.T, b twoHosts) {
		l := b.listener(t)
		kernelOf(b.client).ClaimAddress(netip.MustParseAddr("192.0.2.99"))
		for _, n := range []network{b.network, b.withoutTrunks()} {
			_, err := n.dial(bounded(t), "tcp", l.Addr().String())
			requireDialCause(t, fallback.PeerProtocol, err)
		}
		kernelOf(b.client).ClaimAddress(b.client.Addr())
		b.connect(t, l.Addr().String())
		b.accept(t, l)
	})
}
