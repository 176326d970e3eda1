package integration

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/transport/rdma"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func TestKernelCountsSendsForSmallWritesOnly(t *testing.T) {
	needKernel(t)
	const rounds = 200
	// Handshakes and hang-ups are SENDs too, and earlier tests' may still come.
	const strays = rounds / 4
	client, server := softRoCE.pair(t)
	// So are grants of window, of which a slow guest, whose window does not grow, would send many.
	require.NoError(t, server.(*rconn.Conn).SetReadBuffer(4<<20))
	traffic := func(size int) deviceCounters {
		before := counters(t)
		for range rounds {
			write(t, client, noise(size))
			requireRead(t, server, noise(size))
		}
		after := counters(t)
		return deviceCounters{sends: after.sends - before.sends, receives: after.receives - before.receives}
	}
	assert.InDelta(t, rounds, traffic(64).sends, strays)
	large := traffic(32 << 10)
	assert.Less(t, large.sends, strays)
	assert.GreaterOrEqual(t, large.receives, rounds)
}

func TestKernelReadAndWriteAllocateNothing(t *testing.T) {
	needKernel(t)
	t.Run("default", defaultRoCE.allocatesNothing)
	t.Run("bare", bareRoCE.allocatesNothing)
}

func (n network) allocatesNothing(t *testing.T) {
	client, server := n.pair(t)
	for _, size := range []int{64, 4 << 10, 100 << 10} {
		buffer := make([]byte, size)
		var failure error
		// The count is the whole process's, so a batch can catch a timer at work, or
		// the connection growing.
		allocations := math.Inf(1)
		for batch := 0; batch < 10 && allocations > 0; batch++ {
			allocations = testing.AllocsPerRun(1, func() {
				for range 32 {
					_, writeErr := client.Write(buffer)
					_, readErr := io.ReadFull(server, buffer)
					failure = errors.Join(failure, writeErr, readErr)
				}
			})
		}
		require.NoError(t, failure)
		assert.Zero(t, allocations, "with %d bytes", size)
	}
}

// holdings are what a process has of the things that can leak.
type holdings struct {
	descriptors, goroutines, pinnedKiB, queuePairs, connectionIDs int
}

func currentHoldings(t *testing.T) (h holdings) {
	owned := func(resource string) int {
		// The kernel's own have no pid, and the guest has no other program running.
		return strings.Count(run(t, "rdma resource show "+resource), " pid ")
	}
	h.queuePairs, h.connectionIDs = owned("qp"), owned("cm_id")

	descriptors, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	h.descriptors, h.goroutines, h.pinnedKiB = len(descriptors), runtime.NumGoroutine(), statusOf(t, "VmPin")
	return h
}

func statusOf(t *testing.T, field string) (value int) {
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	_, rest, _ := strings.Cut(string(status), field+":")
	_, err = fmt.Sscan(rest, &value)
	require.NoError(t, err)
	return value
}

func awaitHoldings(t *testing.T, limit holdings) {
	t.Helper()
	eventually(t, func() error {
		rdma.HostOf(t.Context()).CloseIfIdle()
		h := currentHoldings(t)
		if h.descriptors > limit.descriptors || h.goroutines > limit.goroutines || h.pinnedKiB > limit.pinnedKiB ||
			h.queuePairs > limit.queuePairs || h.connectionIDs > limit.connectionIDs {
			return fmt.Errorf("the process holds %+v, above %+v", h, limit)
		}
		return nil
	})
}

func TestKernelThousandConnectionsLeaveNothing(t *testing.T) {
	needKernel(t)
	const waves, perWave = 10, 100
	// The listener has its id, and the device its CQ, their files and their goroutines.
	awaitHoldings(t, holdings{descriptors: 16, goroutines: 4})
	listening := holdings{descriptors: 20, goroutines: 10, connectionIDs: 1}
	l := dedicatedRoCE.listener(t)

	for wave := range waves {
		var conns []net.Conn
		for range perWave {
			client := dedicatedRoCE.connect(t, l.Addr().String())
			server := dedicatedRoCE.accept(t, l)
			write(t, client, []byte("ab"))
			// Every other wave leaves a byte unread, and so ends in resets.
			requireRead(t, server, []byte("ab")[:1+wave%2])
			conns = append(conns, server, client)
		}
		if wave == 0 {
			open := currentHoldings(t)
			require.Equal(t, 2*perWave, open.queuePairs, "the count does not see our queue pairs")
			require.Greater(t, open.pinnedKiB, 2*perWave)
			assert.LessOrEqual(t, open.descriptors, 32, "connections should share descriptors")
			assert.LessOrEqual(t, open.goroutines, 32, "an idle connection should have no goroutine")
		}
		for _, conn := range conns {
			require.NoError(t, conn.Close())
		}
	}
	awaitHoldings(t, listening)
	require.NoError(t, l.Close())
	awaitHoldings(t, holdings{descriptors: 16, goroutines: 4})
}

// idleKiB is what an idle connection may pin on Soft-RoCE.
const idleKiB = 16

func awaitPinned(t *testing.T, kiB int) {
	t.Helper()
	awaitHoldings(t, holdings{math.MaxInt, math.MaxInt, kiB, math.MaxInt, math.MaxInt})
}

func TestKernelConnectionShrinksAfterABurst(t *testing.T) {
	needKernel(t)
	awaitPinned(t, 0)
	client, server := softRoCE.pair(t)
	require.Equal(t, 2*idleKiB, currentHoldings(t).pinnedKiB)
	burst(t, client, server, 4<<20)
	require.Greater(t, statusOf(t, "VmPin"), 2*idleKiB)
	awaitPinned(t, 2*idleKiB)
	burst(t, client, server, 1<<20)
}

func TestKernelBufferThatIsKeptCannotFault(t *testing.T) {
	needKernel(t)
	for name, n := range map[string]network{"dedicated": dedicatedRoCE, "bare": bareRoCE} {
		t.Run(name, func(t *testing.T) { misuseInPlace(t, n, func() { awaitPinned(t, 0) }) })
	}
}

func TestKernelHundredsOfConnectionsFitTheUsualMemlock(t *testing.T) {
	_, first := startUnprivilegedServer(t, 8<<20)
	conns := []net.Conn{first}
	for len(conns) < 450 {
		conns = append(conns, dedicatedRoCE.connect(t, first.RemoteAddr().String()))
		if len(conns) < 4 { // these take up half of the limit, which later ones need back
			burst(t, conns[len(conns)-1], conns[len(conns)-1], 2<<20)
		}
	}
	requireEcho(t, first)
	requireEcho(t, conns[len(conns)-1])
}

func TestKernelThousandsOfIdleConnections(t *testing.T) {
	needKernel(t)
	count := 200
	if fullRun {
		count = 2000
	}
	awaitPinned(t, 0)
	l := dedicatedRoCE.listener(t)
	for range count / 2 { // with both ends here
		dedicatedRoCE.connect(t, l.Addr().String())
		dedicatedRoCE.accept(t, l)
	}
	open, threads := currentHoldings(t), statusOf(t, "Threads")
	t.Logf("%d connections: %+v, %d threads", count, open, threads)
	assert.Equal(t, count*idleKiB, open.pinnedKiB)
	assert.LessOrEqual(t, open.descriptors, 64)
	assert.LessOrEqual(t, threads, 32)
}
