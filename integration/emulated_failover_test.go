package integration

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

// These are the faults of RDMA, and the way back from them.

const (
	manyConnections = 64
	longestPause    = time.Second
)

func TestEmulatedFailoverWhenPacketsAreDropped(t *testing.T) {
	dropped := func(r *failoverRig, cut func()) {
		r.start(manyConnections)
		cut()
		time.Sleep(15 * time.Second)
		require.NoError(r.t, r.load.on(rconn.TCP, fallback.PathFailed))
		r.requireMoves(1, 0)
		r.link().Restore()
		r.awaitRDMA()
		r.requirePause(longestPause)
		r.requireMoves(1, 1)
	}
	t.Run("both ways", func(t *testing.T) { onFailoverRig(t, func(r *failoverRig) { dropped(r, r.link().CutRDMA) }) })
	atEachEnd(t, func(r *failoverRig, from, to *rconntest.Host) {
		dropped(r, func() { lose(from, to, emulator.Loss{All: true}) })
	})
}

func TestEmulatedFailoverWhenTheDeviceIsRemoved(t *testing.T) {
	for _, address := range []string{":0", "192.0.2.1:0"} {
		t.Run("listening on "+address, func(t *testing.T) {
			atEachEnd(t, func(r *failoverRig, host, _ *rconntest.Host) {
				r.l = r.listenerAt(r.t, address)
				r.start(manyConnections)
				addAgain := kernelOf(host).RemoveDevice(host.Addr())
				r.awaitTCP()
				time.Sleep(5 * time.Second)
				assert.Zero(r.t, kernelOf(host).Usage().PinnedBytes, "the driver cannot be unloaded")
				r.start(1) // on the trunk, with which it goes back
				addAgain()
				r.awaitRDMA()
				r.requirePause(longestPause)
				r.requireMoves(1, 1)
			})
		})
	}
}

func TestEmulatedFailoverWithUnequalMTUs(t *testing.T) {
	atEachEnd(t, func(r *failoverRig, from, to *rconntest.Host) {
		lose(from, to, emulator.Loss{Above: 1024})
		r.start(manyConnections)
		r.awaitOn(rconn.TCP, fallback.PathMTU, 10*time.Second)
		r.requirePause(longestPause)
		r.requireMoves(1, 0)
	})
}

// requireSlowing wants the times to be ever further apart, and at last by minutes.
func requireSlowing(t *testing.T, times []time.Time) {
	var gaps []time.Duration
	for i := 1; i < len(times); i++ {
		gaps = append(gaps, times[i].Sub(times[i-1]).Round(time.Second))
	}
	t.Log("between tries:", gaps)
	require.Greater(t, len(gaps), 5)
	assert.IsIncreasing(t, gaps[1:])
	assert.Greater(t, gaps[len(gaps)-1], 2*time.Minute)
}

func TestEmulatedFailoverGivesNoDataToAPathThatDropsLargePackets(t *testing.T) {
	atEachEnd(t, func(r *failoverRig, from, to *rconntest.Host) {
		r.start(1)
		requests := r.watchRequests()
		lose(from, to, emulator.Loss{Above: 2048})
		time.Sleep(10 * time.Minute)
		require.NoError(r.t, r.load.on(rconn.TCP, fallback.PathMTU))
		r.requireMoves(1, 0)
		requireSlowing(r.t, requests())

		lose(from, to, emulator.Loss{})
		r.awaitOn(rconn.RDMA, "", 5*time.Minute)
		r.requirePause(longestPause)
	})
}

func TestEmulatedFailoverTriesAFlappingPathLessAndLess(t *testing.T) {
	onFailoverRig(t, func(r *failoverRig) {
		r.start(2)
		requests := r.watchRequests()
		const flaps = 9
		for range flaps {
			r.link().CutRDMA()
			r.awaitTCP()
			r.link().Restore()
			r.awaitOn(rconn.RDMA, "", 5*time.Minute)
		}
		requireSlowing(r.t, requests())
		time.Sleep(time.Minute) // which makes amends
		r.outage(func() {})
		r.requirePause(longestPause)
		r.requireMoves(flaps+1, flaps+1)
	})
}

func TestEmulatedFailoverReturnsSoonAfterALongOutage(t *testing.T) {
	for _, length := range []time.Duration{0, 1500 * time.Millisecond, 4 * time.Second, 20 * time.Minute} {
		t.Run(fmt.Sprint(length), func(t *testing.T) {
			onFailoverRig(t, func(r *failoverRig) {
				r.load.rest += length / 100
				r.start(1)
				r.outage(func() { time.Sleep(length) })
				r.requireMoves(1, 1)
			})
		})
	}
}

func TestEmulatedFailoverWhenAnInterfaceChanges(t *testing.T) {
	for name, change := range map[string]func(*failoverRig){
		"bond":      func(r *failoverRig) { kernelOf(r.client).FailOver(); kernelOf(r.server).FailOver() },
		"neighbour": func(r *failoverRig) { kernelOf(r.client).MissNeighbours() },
		"link down": func(r *failoverRig) { r.link().Cut(); time.Sleep(time.Second); r.link().Restore() },
	} {
		t.Run(name, func(t *testing.T) {
			onFailoverRig(t, func(r *failoverRig) {
				r.start(manyConnections)
				begun := time.Now()
				change(r)
				tcpsOwn := time.Since(begun)
				time.Sleep(3 * time.Second)
				r.awaitRDMA()
				r.requirePause(tcpsOwn + longestPause)
			})
		})
	}
}

func TestEmulatedFailoverToAnotherDevice(t *testing.T) {
	for name, fail := range map[string]func(*failoverRig, *rconntest.Host){
		"removed": func(_ *failoverRig, host *rconntest.Host) { kernelOf(host).RemoveDevice(host.Addr()) },
		"cut off": func(r *failoverRig, host *rconntest.Host) { r.link().Via(host.Addr()).CutRDMA() },
	} {
		t.Run(name, func(t *testing.T) {
			atEachEnd(t, func(r *failoverRig, host, _ *rconntest.Host) {
				r.addDevices("198.51.100.1", "198.51.100.2")
				r.start(manyConnections)
				client := r.load.ends[0]
				local, remote := client.LocalAddr(), client.RemoteAddr()
				fail(r, host)
				r.awaitTCP()
				r.awaitRDMA()
				r.start(1)
				for _, end := range r.load.ends {
					assert.Equal(r.t, "mlx5_1", rconn.MetricsOf(end).Device)
				}
				assert.Equal(r.t, local, client.LocalAddr())
				assert.Equal(r.t, remote, client.RemoteAddr())
				r.requirePause(longestPause)
				r.requireMoves(1, 1)
			})
		})
	}
}

func TestEmulatedFailoverToAnotherDeviceOfOneEndAlone(t *testing.T) {
	atEachEnd(t, func(r *failoverRig, host, _ *rconntest.Host) {
		require.NoError(r.t, host.AddDevice(rconntest.MLX4, netip.MustParseAddr("192.0.2.130")))
		r.start(4)
		r.link().Via(host.Addr()).CutRDMA()
		r.awaitTCP()
		r.awaitRDMA()
		own, _ := r.openAt(host)
		assert.Equal(r.t, "mlx4_0", rconn.MetricsOf(own).Device)
	})
}

func TestEmulatedFailoverWhenAllIsLostForAMinute(t *testing.T) {
	onFailoverRig(t, func(r *failoverRig) {
		r.start(manyConnections)
		r.link().Cut()
		time.Sleep(time.Minute)
		r.link().Restore()
		time.Sleep(time.Second)
		r.awaitRDMA()
		r.requirePause(time.Minute + longestPause)
		r.requireMoves(1, 1)
	})
}

func TestEmulatedFailoverLeavesAStoppedPeerAlone(t *testing.T) {
	atEachEnd(t, func(r *failoverRig, host, _ *rconntest.Host) {
		r.start(manyConnections)
		resume := kernelOf(host).Stop()
		time.Sleep(time.Minute)
		resume()
		time.Sleep(2 * time.Second)
		require.NoError(r.t, r.load.on(rconn.RDMA, ""))
		r.requirePause(time.Minute + longestPause)
		r.requireMoves(0, 0)
	})
}

func TestEmulatedFailoverSeeksNothingForAClosedListener(t *testing.T) {
	for _, when := range []string{"before the outage", "during it"} {
		t.Run(when, func(t *testing.T) {
			onFailoverRig(t, func(r *failoverRig) {
				r.start(2)
				if when == "before the outage" {
					require.NoError(r.t, r.l.Close())
				}
				r.link().CutRDMA()
				r.awaitTCP()
				time.Sleep(5 * time.Second)
				_ = r.l.Close()
				time.Sleep(5 * time.Second)
				requests := r.watchRequests()
				r.link().Restore()
				time.Sleep(time.Minute)
				assert.Empty(r.t, requests())
				require.NoError(r.t, r.load.on(rconn.TCP, fallback.PathFailed))
				r.requirePause(longestPause)
			})
		})
	}
}
