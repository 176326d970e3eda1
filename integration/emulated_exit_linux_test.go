package integration

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

// An emulatedExit is a process that writes what is taken, closes and dies.
type emulatedExit struct {
	rconn.Config
	protected, bare bool
	// stopped is the reader's process, and serverExits makes the dialler that.
	stopped, serverExits bool
	// writes are the sizes of each connection's.
	writes []int
}

func TestEmulatedExitLosesNothing(t *testing.T) {
	for name, e := range map[string]emulatedExit{
		"default":    {},
		"TLS":        {protected: true},
		"dedicated":  {Config: rconn.Config{Dedicated: true}},
		"rdma alone": {Config: only(rconn.RDMA)},
		"bare":       {Config: only(rconn.RDMA), bare: true},
	} {
		for load, writes := range map[string][]int{"all that is taken": {len(tooMuch())}, "small writes": slices.Repeat([]int{10}, 24)} {
			for variant := range 4 {
				e.writes, e.stopped, e.serverExits = writes, variant&1 != 0, variant&2 != 0
				t.Run(fmt.Sprintf("%s, %s, peer stopped %t, server exits %t", name, load, e.stopped, e.serverExits), func(t *testing.T) {
					onEmulatedLab(t, e.run)
				})
			}
		}
	}
}

// hasRoom says that the peer's host has a place for all that Write takes.
func (e emulatedExit) hasRoom() bool {
	return len(e.Transports) == 0 || !e.bare && !e.stopped
}

func (e emulatedExit) run(t *testing.T, b emulatedLab) {
	connections := exitConnections
	if e.protected {
		e.TLS = mutualTLS(t) // by the fake clock
		if e.stopped {
			connections = 4 // each may owe the rest of a record, and the peer's socket holds 128 KiB
		}
	}
	n := b.with(e.Config, rconn.RDMA)
	if e.bare {
		n = n.withoutTrunks()
	}
	l := n.listener(t)
	var writers, readers []net.Conn
	for range connections {
		writers, readers = append(writers, n.connect(t, l.Addr().String())), append(readers, n.accept(t, l))
	}
	exiting, reading := b.client, b.server
	if e.serverExits {
		writers, readers, exiting, reading = readers, writers, reading, exiting
	}
	b.link().SetDelay(time.Millisecond)
	burst(t, writers[0], readers[0], 1<<20) // so that the ring has grown
	resume := func() {}
	if e.stopped {
		resume = kernelOf(reading).Stop()
	}

	outcomes := make([]exitOutcome, len(writers))
	for i, conn := range writers {
		outcomes[i].Taken = e.write(t, conn)
	}
	begun, trunks := time.Now(), queuePairsOn(exiting)
	for i, conn := range writers {
		err := conn.Close()
		if outcomes[i].Vouched = err == nil; err != nil {
			require.ErrorIs(t, err, syscall.ETIMEDOUT)
		}
	}
	if e.hasRoom() {
		// A running peer takes a round trip or so, and a stopped one is waited for once on each trunk at most.
		limit := 50 * time.Millisecond
		if e.stopped {
			limit += time.Duration(trunks) * (socket.CloseWait + limit)
		}
		assert.LessOrEqual(t, time.Since(begun), limit)
	}
	exiting.Kill()
	time.Sleep(time.Second)
	resume()

	for i, conn := range readers {
		if i == 1 { // an answer must not make the dead process's kernel drop the rest
			_, _ = conn.Write(farewell)
		}
		require.NoError(t, conn.SetDeadline(time.Time{}))
		require.NoError(t, outcomes[i].readAll(conn))
		outcomes[i].judge(t, e.hasRoom())
		_ = conn.Close() // it fails if it has answered
	}
}

func (e emulatedExit) write(t *testing.T, conn net.Conn) (taken int) {
	require.NoError(t, conn.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
	for _, size := range e.writes {
		n, err := conn.Write(tooMuch()[taken:][:size])
		if taken += n; err != nil {
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			break
		}
	}
	return taken
}

func TestEmulatedSlowReaderLosesNothing(t *testing.T) {
	for name, after := range map[string]func(*rconntest.Host){"the writer exits": (*rconntest.Host).Kill, "it stays": func(*rconntest.Host) {}} {
		t.Run(name, func(t *testing.T) {
			onEmulatedLab(t, func(t *testing.T, b emulatedLab) {
				client, server := b.pair(t)
				sent := noise(1 << 20)
				require.NoError(t, errors.Join(client.SetDeadline(time.Time{}), server.SetDeadline(time.Time{})))
				closed := make(chan error, 1)
				go func() {
					closed <- errors.Join(failureOf(client.Write(sent)), client.Close())
					after(b.client)
				}()
				for piece := range slices.Chunk(sent, 2<<10) {
					time.Sleep(time.Second)
					requireRead(t, server, piece)
				}
				requireEOF(t, server)
				require.NoError(t, <-closed)
			})
		})
	}
}

// What went over the control connection comes over the queue pair too, if the process stays.
func TestEmulatedStoppedPeerGetsAllOnce(t *testing.T) {
	for name, config := range map[string]rconn.Config{"default": {}, "rdma alone": only(rconn.RDMA)} {
		t.Run(name, func(t *testing.T) {
			onEmulatedLab(t, func(t *testing.T, b emulatedLab) {
				all := b.streams(t, 2, config, config)
				burst(t, all[0].client, all[0].server, 1<<20)
				resume := kernelOf(b.server).Stop()
				sent := tooMuch()[:writeUntilTimeout(t, all[0].client)]
				if err := all[0].client.Close(); len(config.Transports) == 0 {
					require.NoError(t, err)
				}
				time.Sleep(time.Hour)
				resume()
				renew(t, all[0].server, all[1].client, all[1].server)
				requireRead(t, all[0].server, sent)
				requireEOF(t, all[0].server)
				require.NoError(t, all[0].client.Drain(t.Context()))
				require.NoError(t, signalPeer(all[1].client, all[1].server))
			})
		})
	}
}

func TestEmulatedBytesOnTheControlConnectionCountOnceAcknowledged(t *testing.T) {
	onEmulatedLab(t, func(t *testing.T, b emulatedLab) {
		all := b.streams(t, 2, rconn.Config{}, rconn.Config{})
		burst(t, all[0].client, all[0].server, 1<<20)
		defer kernelOf(b.server).Stop()()
		for range 100 { // more than the peer has receives for
			write(t, all[0].client, farewell)
			write(t, all[1].client, farewell)
		}
		b.link().CutTCP()
		require.ErrorIs(t, all[0].client.Close(), syscall.ETIMEDOUT)
		require.ErrorIs(t, drainBriefly(t, all[1].client), context.DeadlineExceeded)

		b.link().Restore()
		require.NoError(t, all[0].client.Drain(t.Context()))
		require.NoError(t, all[1].client.Close())
	})
}

func TestEmulatedEOFAloneReachesAStoppedPeer(t *testing.T) {
	onEmulatedLab(t, func(t *testing.T, b emulatedLab) {
		all := b.streams(t, 2, rconn.Config{}, rconn.Config{})
		resume := kernelOf(b.server).Stop()
		writeUntilTimeout(t, all[0].client)
		require.NoError(t, all[1].client.Close())
		b.client.Kill()
		resume()
		requireEOF(t, all[1].server)
	})
}
