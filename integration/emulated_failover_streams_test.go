package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

// These are what programs do with their connections across a move.

func TestEmulatedFailoverOfEachKindOfTrunk(t *testing.T) {
	const connections = 4
	for name, prepare := range map[string]func(*failoverRig) (trunks int){
		"shared":    func(*failoverRig) int { return 1 },
		"TLS":       func(r *failoverRig) int { r.configure(rconn.Config{TLS: mutualTLS(r.t)}); return 1 },
		"dedicated": func(r *failoverRig) int { r.configure(rconn.Config{Dedicated: true}); return connections },
		"IPv6": func(r *failoverRig) int {
			r.host = "2001:db8::1"
			r.addDevices(r.host, "2001:db8::2")
			return 1
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFailoverRig(t, func(r *failoverRig) {
				trunks := prepare(r)
				r.start(connections)
				r.outage(func() { time.Sleep(3 * time.Second) })
				r.requirePause(longestPause)
				r.requireMoves(trunks, trunks)
			})
		})
	}
}

func TestEmulatedFailoverTakesNewDials(t *testing.T) {
	for name, config := range map[string]rconn.Config{"shared": {}, "dedicated": {Dedicated: true}} {
		t.Run(name, func(t *testing.T) {
			onFailoverRig(t, func(r *failoverRig) {
				r.configure(config)
				r.start(1)
				r.link().CutRDMA()
				// Before anybody knows, during the move, on TCP, and once the proof has run out.
				for _, wait := range []time.Duration{0, 200 * time.Millisecond, 3 * time.Second, 90 * time.Second} {
					time.Sleep(wait)
					begun := time.Now()
					client, server := r.open()
					assert.Less(r.t, time.Since(begun), longestPause)
					assert.Equal(r.t, rconn.TCP, rconn.TransportOf(client))
					assert.Equal(r.t, client.LocalAddr().String(), server.RemoteAddr().String())
					if _, onTrunk := client.(*rconn.Conn); onTrunk {
						r.load.add(client, server)
					} else {
						require.True(r.t, config.Dedicated || wait < time.Second, "a dial has passed the trunk by")
						requireHashedTransfer(r.t, client, server, 1000)
					}
				}
				r.link().Restore()
				r.awaitRDMA()
				client, _ := r.open()
				assert.True(r.t, config.Dedicated || rconn.TransportOf(client) == rconn.RDMA, "%v", fallback.ReasonOf(client))
				r.requirePause(longestPause)
			})
		})
	}
}

func TestEmulatedFailoverKeepsHalfCloses(t *testing.T) {
	atEachEnd(t, func(r *failoverRig, host, _ *rconntest.Host) {
		r.start(1)
		var checks []func()
		halfClose := func() {
			own, peers := r.openAt(host)
			checks = append(checks, func() {
				requireRead(r.t, peers, noise(20_000))
				requireEOF(r.t, peers)
				requireHashedTransfer(r.t, peers, own, 20_000)
			})
			if len(checks) == 2 {
				r.link().CutRDMA()
			}
			write(r.t, own, noise(20_000))
			require.NoError(r.t, own.CloseWrite())
		}
		halfClose() // which arrives over RDMA
		halfClose() // which is lost there
		r.outage(halfClose)
		for _, check := range checks {
			check()
		}
	})
}

func TestEmulatedFailoverKeepsMappings(t *testing.T) {
	atEachEnd(t, func(r *failoverRig, host, peer *rconntest.Host) {
		r.start(1)
		own, peers := r.openAt(host)
		t, owner, writer := r.t, own.(*rconn.Conn), peers.(*rconn.Conn)
		const size = 100_000
		mapAt := func(offset int64) *rconn.Mapping {
			m, err := owner.Map(offset, size)
			require.NoError(t, err)
			write(t, owner, farewell)
			requireRead(t, writer, farewell)
			return m
		}
		place := func(m *rconn.Mapping, length int) {
			require.NoError(t, failureOf(writer.WriteAt(noise(length), m.Offset()+1)))
			write(t, writer, farewell)
			requireRead(t, owner, farewell)
			require.True(t, bytes.Equal(noise(length), m.Bytes()[1:][:length]))
		}
		unmap := func(m *rconn.Mapping) {
			begun := time.Now()
			require.NoError(t, m.Unmap())
			assert.Less(t, time.Since(begun), longestPause)
			require.ErrorIs(t, failureOf(writer.WriteAt(farewell, m.Offset())), rconn.ErrNotMapped)
		}
		// Only the device can place bytes for a process that is stopped.
		requirePlacedByDevice := func(m *rconn.Mapping) {
			resume := kernelOf(host).Stop()
			require.NoError(t, failureOf(writer.WriteAt(noise(1000), m.Offset())))
			time.Sleep(10 * time.Millisecond)
			synctest.Wait()
			assert.True(t, bytes.Equal(noise(1000), m.Bytes()[:1000]), "the bytes at %d wait for the library", m.Offset())
			resume()
		}

		lasting, goneOnTCP, goneInTheMove := mapAt(0), mapAt(size), mapAt(2*size)
		place(lasting, 50_000)
		requirePlacedByDevice(lasting)
		r.link().CutRDMA()
		placing := inBackground(func() error { return failureOf(writer.WriteAt(noise(size), goneOnTCP.Offset())) })
		unmap(goneInTheMove)
		require.NoError(t, placing())
		var madeOnTCP *rconn.Mapping
		r.outage(func() {
			place(lasting, 60_000)
			require.True(t, bytes.Equal(noise(size), goneOnTCP.Bytes()))
			unmap(goneOnTCP)
			madeOnTCP = mapAt(size)
			place(madeOnTCP, 70_000)
			assert.Zero(t, queuePairsOn(peer))
		})
		time.Sleep(10 * time.Millisecond)
		for _, m := range []*rconn.Mapping{lasting, madeOnTCP} {
			requirePlacedByDevice(m)
			place(m, 80_000)
			pinned := kernelOf(host).Usage().PinnedBytes
			unmap(m)
			assert.GreaterOrEqual(t, pinned-kernelOf(host).Usage().PinnedBytes, uint64(size))
		}
	})
}

func TestEmulatedFailoverShowsThePresentState(t *testing.T) {
	onFailoverRig(t, func(r *failoverRig) {
		r.start(1)
		each := func(check func(net.Conn, rconn.ConnMetrics)) {
			for _, end := range r.load.ends {
				check(end, rconn.MetricsOf(end))
			}
		}
		sent := map[net.Conn]uint64{}
		r.outage(func() {
			each(func(end net.Conn, metrics rconn.ConnMetrics) { sent[end] = metrics.BytesSent })
			time.Sleep(5 * time.Second)
			each(func(end net.Conn, metrics rconn.ConnMetrics) {
				assert.Equal(r.t, rconn.TCP, rconn.TransportOf(end))
				assert.Equal(r.t, fallback.PathFailed, fallback.ReasonOf(end).Cause)
				assert.Greater(r.t, metrics.BytesSent, sent[end])
				assert.Zero(r.t, metrics.PinnedBytes)
			})
		})
		each(func(end net.Conn, metrics rconn.ConnMetrics) {
			assert.Equal(r.t, rconn.RDMA, rconn.TransportOf(end))
			assert.Nil(r.t, fallback.ReasonOf(end))
			assert.Equal(r.t, "mlx5_0", metrics.Device)
			assert.Positive(r.t, metrics.PinnedBytes)
		})
	})
}

// The link is so slow that each step of the move, and of the way back, has its turn.
// Close waits for an EOF alone less long than it takes to find a stall.
func TestEmulatedEOFOutlivesAnExitJustAfterACut(t *testing.T) {
	atEachEnd(t, func(r *failoverRig, host, _ *rconntest.Host) {
		own, peers := r.openAt(host)
		write(r.t, own, farewell)
		requireRead(r.t, peers, farewell)
		require.NoError(r.t, own.(*rconn.Conn).Drain(r.t.Context()))
		r.link().CutRDMA()
		require.NoError(r.t, own.Close())
		host.Kill()
		r.link().Restore()
		requireEOF(r.t, peers)
	})
}

func TestEmulatedFailoverLosesNothingAtCloseAndExit(t *testing.T) {
	const delay = 50 * time.Millisecond
	for turn := range 36 {
		after := 400*time.Millisecond + time.Duration(turn)*delay + delay/2
		if !fullRun && turn >= 8 && turn < 26 {
			continue // these are all on TCP
		}
		t.Run(fmt.Sprint("after ", after), func(t *testing.T) {
			atEachEnd(t, func(r *failoverRig, host, _ *rconntest.Host) {
				own, peers := r.openAt(host)
				r.link().SetDelay(delay)
				r.link().CutRDMA()
				time.AfterFunc(time.Second, r.link().Restore)
				write(r.t, own, noise(30_000))
				time.Sleep(after)
				write(r.t, own, noise(40_000))
				require.NoError(r.t, own.Close())
				host.Kill()
				time.Sleep(time.Second)
				got, err := io.ReadAll(peers)
				require.NoError(r.t, errors.Join(err, peers.Close()))
				require.True(r.t, bytes.Equal(append(noise(30_000), noise(40_000)...), got))
			})
		})
	}
}
