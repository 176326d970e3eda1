package qpstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/poller"
	"github.com/rdmaconn/rdmaconn/internal/rsocket"
	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// settle waits until every completion has been handled.
func settle() {
	time.Sleep(2 * poller.StandByTick)
	synctest.Wait()
}

// linger waits until every goodbye has been given up.
func linger() {
	time.Sleep(socket.LingerLimit + 3*socket.HangUpWait)
	synctest.Wait()
}

func inBubble(t *testing.T, test func(t *testing.T, n *network)) {
	synctest.Test(t, func(t *testing.T) { test(t, newNetwork(t)) })
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

func (e *end) write(data []byte) {
	_, err := e.Write(data)
	require.NoError(e.t, err)
}

// requireRest reads to the end, which is an error or, if that is nil, EOF.
func (e *end) requireRest(want []byte, ending error) {
	e.t.Helper()
	got, err := io.ReadAll(e)
	require.ErrorIs(e.t, err, ending)
	require.True(e.t, bytes.Equal(want, got), "want %d bytes, got %d others", len(want), len(got))
}

// elapsed is fake time, so it is exact.
func elapsed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

func TestRandomTrafficInBothDirections(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inBubble(t, func(t *testing.T, n *network) {
				sizes := []int{0, 64, 128, 1 << 20}
				n.inline, n.scarce, n.likeC = [2]int{sizes[seed%4], sizes[seed/2%4]}, seed%3 == 0, seed%5 == 0
				n.confusesKinds = seed >= 10
				if seed%7 == 6 {
					n.sizes = [2]Sizes{{SendDepth: minDepth, ReceiveDepth: 24}, {SendDepth: 64, ReceiveDepth: minDepth}}
				}
				a, b := n.connect()
				var running sync.WaitGroup
				for i, e := range []*end{a, b} {
					data := noise(3<<19 + i)
					running.Go(func() { e.writeRandomly(rand.New(rand.NewPCG(seed, uint64(i))), data) })
					running.Go(func() { e.peer.readRandomly(rand.New(rand.NewPCG(seed, uint64(i+2))), data) })
				}
				running.Wait()
				assert.Equal(t, n.scarce, len(a.regions) == 2, "a stream should grow if it can")
				if time.Sleep(3 * idleTick); !n.likeC {
					assert.LessOrEqual(t, max(a.pinned(), b.pinned()), idleMemory)
				}
			})
		})
	}
}

func randomSize(random *rand.Rand) int { return 1 + random.IntN(1<<random.IntN(19)) }

func (e *end) writeRandomly(random *rand.Rand, data []byte) {
	for len(data) > 0 {
		if random.IntN(8) == 0 {
			e.setStalled(true)
			time.AfterFunc(time.Duration(random.IntN(int(poller.StandByTick))), func() { e.setStalled(false) })
		}
		if random.IntN(30) == 0 {
			e.reclaim()
			e.peer.reclaim()
		}
		n, err := e.writeSomehow(random, data[:min(len(data), randomSize(random))])
		if err != nil {
			e.t.Error(err)
			return
		}
		data = data[n:]
	}
	assert.NoError(e.t, e.CloseWrite())
}

func (e *end) writeSomehow(random *rand.Rand, data []byte) (int, error) {
	switch random.IntN(4) {
	case 0:
		split := random.IntN(len(data) + 1)
		n, err := e.WriteBuffers([][]byte{data[:split], nil, data[split:]})
		return int(n), err
	case 1:
		var view socket.View
		if err := e.Reserve(&view, make([]byte, len(data)), random.IntN(2) == 0); err != nil {
			return 0, err
		}
		dawdle(random)
		return e.Commit(&view, copy(view.Bytes, data))
	}
	return e.Write(data)
}

// dawdle now and then takes long enough for a stream to shrink.
func dawdle(random *rand.Rand) {
	if random.IntN(8) == 0 {
		time.Sleep(time.Duration(random.Int64N(int64(poller.StandByTick) << random.IntN(10))))
	}
}

func (e *end) readRandomly(random *rand.Rand, want []byte) {
	var got bytes.Buffer
	var err error
	for err == nil {
		var view socket.View
		if dawdle(random); random.IntN(2) == 0 {
			_, err = io.CopyN(&got, e, int64(randomSize(random)))
		} else if err = e.Peek(&view, make([]byte, 1000), socket.Copier); err == nil {
			dawdle(random)
			n, _ := got.Write(view.Bytes[:random.IntN(len(view.Bytes)+1)])
			err = e.Consume(&view, n)
		}
	}
	assert.Same(e.t, io.EOF, err)
	assert.True(e.t, bytes.Equal(want, got.Bytes()))
}

func TestHowAWriteTravels(t *testing.T) {
	for _, c := range []struct {
		likeC  bool
		size   int
		op     verbs.SendOp
		inline bool
	}{
		{false, receiveSize, verbs.OpSendImmediate, true},
		{false, receiveSize + 1, verbs.OpWriteImmediate, true},
		{false, inlineSize + 1, verbs.OpWriteImmediate, false},
		{true, 1, verbs.OpWriteImmediate, true},
	} {
		inBubble(t, func(t *testing.T, n *network) {
			n.likeC = c.likeC
			a, _ := n.connect()
			a.write(noise(c.size))
			posted := a.dataPosted()
			require.Len(t, posted, 1, "a lone write is posted by its caller")
			assert.Equal(t, c.op, posted[0].Op)
			assert.Equal(t, c.inline, len(posted[0].Inline) > 0)
		})
	}
}

func TestSmallWritesMergeBehindASignalledRequest(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connect()
		a.setStalled(true)
		data := noise(1000)
		for i := range data {
			a.write(data[i : i+1])
		}
		alone := a.dataPosted()
		require.LessOrEqual(t, len(alone), signalEvery)
		require.Equal(t, verbs.Signaled, alone[len(alone)-1].Flags)

		a.setStalled(false)
		synctest.Wait() // no time passes
		merged := a.dataPosted()
		require.Len(t, merged, 1)
		assert.EqualValues(t, len(data)-len(alone), merged[0].Immediate)
		require.NoError(t, a.Close())
		b.requireRest(data, nil)
	})
}

func TestReaderWhoIsAwayTakesABoundedAmount(t *testing.T) {
	for _, writeSize := range []int{7, 1 << 20} {
		inBubble(t, func(t *testing.T, n *network) {
			n.scarce = true
			a, b := n.connect()
			require.NoError(t, a.SetWriteDeadline(time.Now().Add(time.Hour)))
			data, taken := noise(2<<20), 0
			for err := error(nil); err == nil; {
				var count int
				count, err = a.Write(data[taken:][:writeSize])
				taken += count
			}
			assert.InDelta(t, baseRing+takenUnread, taken, baseRing/4)
			require.NoError(t, a.CloseWrite())
			b.requireRest(data[:taken], nil)
		})
	}
}

// takenUnread is what a stream takes if it is never read.
const takenUnread = baseWindow + overflowLimit/(baseWindow/2)*(baseWindow/2)

// clog writes more than a peer takes without reading.
func (e *end) clog() []byte {
	data := noise(takenUnread + 1000)
	e.write(data)
	settle()
	return data
}

func TestClosesWaitOnceForReadersThatHaveStalled(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		var writers, readers [3]*end
		var data []byte
		for i := range writers {
			writers[i], readers[i] = n.connect()
			data = writers[i].clog()
		}
		assert.InDelta(t, socket.PauseLimit, elapsed(func() {
			for _, writer := range writers {
				require.ErrorIs(t, writer.Close(), socket.ErrUnconfirmed)
				n.connect() // the host is heard from, but these readers are not
			}
		}), float64(socket.CloseWait))

		time.Sleep(time.Hour)
		for i, reader := range readers {
			reader.requireRest(data, nil)
			require.NoError(t, writers[i].Drain(t.Context()))
		}
	})
}

func TestCloseWaitsThroughAReadersPause(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, b := n.connect()
		data := a.clog()
		var reading sync.WaitGroup
		reading.Go(func() {
			time.Sleep(socket.PauseLimit - time.Second)
			b.requireRest(data, nil)
		})
		require.NoError(t, a.Close())
		reading.Wait()
	})
}

func TestCloseDoesNotWaitWithNothingWritten(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, _ := n.connect()
		a.setStalled(true)
		assert.Zero(t, elapsed(func() { require.NoError(t, a.Close()) }))
	})
}

func TestDrainWaitsForTheAcknowledgement(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, _ := n.connect()
		a.setStalled(true)
		a.write([]byte("unsignalled"))
		hurried, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, a.Drain(hurried), context.DeadlineExceeded)
		a.setStalled(false)
		require.NoError(t, a.Drain(t.Context()))
	})
}

func TestCIsSentDisconnectInPlaceOfReset(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		n.likeC = true
		a, _ := n.connect()
		a.Reset()
		settle()
		assert.EqualValues(t, rsocket.Disconnect, a.posted[len(a.posted)-1].Immediate)
	})
}

func TestFailureComesAfterTheDataAndNamesItsCause(t *testing.T) {
	fail := func(e *end, statuses ...verbs.Status) {
		var together []verbs.Completion
		for _, status := range statuses {
			together = append(together, verbs.Completion{ID: e.slot.BaseID() | receiveBit, Status: status})
		}
		e.cq.add(together...)
	}
	for _, c := range []struct {
		breakIt func(*end)
		errno   syscall.Errno
		cause   string
	}{
		{func(e *end) { e.lose(net.ErrClosed) }, syscall.ECONNRESET, "closed"},
		{func(e *end) { fail(e, verbs.Flushed, verbs.RetriesExceeded) }, syscall.ETIMEDOUT, "stopped acknowledging"},
		{func(e *end) { fail(e, 999, verbs.Flushed) }, syscall.ECONNRESET, "status 999"},
		{func(e *end) { e.cq.add(verbs.Completion{ID: e.slot.BaseID() | 40}) }, syscall.ECONNABORTED, "not outstanding"},
		{func(e *end) { e.cq.fail(errors.New("overrun")) }, syscall.ECONNABORTED, "overrun"},
	} {
		inBubble(t, func(t *testing.T, n *network) {
			a, b := n.connect()
			a.write(noise(1000))
			c.breakIt(b)
			b.requireRest(noise(1000), c.errno)
			_, err := b.Write([]byte("x"))
			require.ErrorContains(t, err, c.cause)
			require.NotErrorIs(t, err, net.ErrClosed)
			a.requireRest(nil, syscall.ECONNRESET)

			fresh, _ := n.connect()
			fresh.write([]byte("the pool goes on"))
		})
	}
}

func TestStreamsShareAFewQueues(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		for range 83 {
			n.connect()
		}
		var slots []int
		for _, q := range n.pools[0].Usage() {
			slots = append(slots, q.Slots)
		}
		assert.Equal(t, []int{16, 33, 34}, slots)
	})
}

func TestKeepAliveProbesAtItsPeriod(t *testing.T) {
	for period, probes := range map[time.Duration]int{0: 4, time.Second: 60, -1: 0} {
		inBubble(t, func(t *testing.T, n *network) {
			n.keepAlive = period
			a, b := n.connect()
			a.dataPosted()
			time.Sleep(time.Minute)
			synctest.Wait()
			assert.Len(t, a.posted, probes)

			a.write([]byte("still there"))
			require.NoError(t, a.Close())
			b.requireRest([]byte("still there"), nil)
		})
	}
}

func TestQPThatDiesInSilenceTimesOut(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, _ := n.connect()
		a.setStalled(true)
		assert.LessOrEqual(t, elapsed(func() { a.requireRest(nil, syscall.ETIMEDOUT) }), 45*time.Second)
	})
}

func TestOneDisconnectReportedTwice(t *testing.T) {
	reports := [2]func(*end){
		func(e *end) { e.lose(errors.New("hung up")) },
		func(e *end) { e.cq.add(verbs.Completion{ID: e.slot.BaseID() | receiveBit, Status: verbs.Flushed}) },
	}
	for first := range reports {
		for _, pause := range []time.Duration{0, time.Second} {
			inBubble(t, func(t *testing.T, n *network) {
				a, b := n.connect()
				a.write([]byte("before"))
				reports[first](b)
				time.Sleep(pause)
				c, d := n.connect() // takes the slot that b has left
				reports[1-first](b)
				b.requireRest([]byte("before"), syscall.ECONNRESET)

				c.write([]byte("untouched"))
				require.NoError(t, c.Close())
				d.requireRest([]byte("untouched"), nil)
			})
		}
	}
}

func TestRetiredPoolEndsItsStreams(t *testing.T) {
	inBubble(t, func(t *testing.T, n *network) {
		a, _ := n.connect()
		removed := errors.New("removed")
		require.False(t, n.pools[0].Retire(removed))
		a.requireRest(nil, syscall.ECONNABORTED)
		settle()
		require.True(t, n.pools[0].Retire(removed))
		_, err := a.open(n.pools[0], Sizes{})
		require.ErrorIs(t, err, removed)
	})
}

// On iWARP the kernel connects the dialler's QP before the dialler sees the reply.
func TestMessagesThatOvertakeTheReplyAreKept(t *testing.T) {
	for _, likeC := range []bool{true, false} {
		inBubble(t, func(t *testing.T, n *network) {
			n.likeC, n.early = likeC, []byte("220 ready")
			a, b := n.connect()
			require.NoError(t, b.CloseWrite())
			a.requireRest(n.early, nil)
			a.stream(100_000)
		})
	}
}
