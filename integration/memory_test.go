package integration

import (
	"bytes"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

// onEachPairInBubble is onEachPair on a fake clock.
func onEachPairInBubble(t *testing.T, test func(*testing.T, twoHosts)) {
	for _, pair := range adapterPairs {
		t.Run(string(pair.from+" to "+pair.to), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newTwoHosts(t, pair.from, pair.to)) })
		})
	}
}

func burst(t *testing.T, from, to net.Conn, size int) {
	writing := inBackground(func() error { _, err := from.Write(noise(size)); return err })
	for piece := range slices.Chunk(noise(size), 64<<10) {
		requireRead(t, to, piece)
		time.Sleep(time.Microsecond) // in a bubble, memory that is asked for has come by then
	}
	require.NoError(t, writing())
}

func pinnedOn(host *rconntest.Host) int { return int(kernelOf(host).Usage().PinnedBytes) }

func TestEmulatedIdleConnectionPinsLittle(t *testing.T) {
	onEachPairInBubble(t, func(t *testing.T, b twoHosts) {
		b.pair(t) // makes the CQ
		before := pinnedOn(b.client)
		client, server := b.pair(t)
		fresh := pinnedOn(b.client) - before
		t.Logf("a connection pins %d KiB, and its first CQ %d KiB", fresh>>10, (before-fresh)>>10)
		assert.LessOrEqual(t, fresh, 48<<10*os.Getpagesize()/4096)

		burst(t, client, server, 2<<20)
		burst(t, server, client, 2<<20)
		require.Greater(t, pinnedOn(b.client), before+1<<20)
		time.Sleep(3 * time.Second)
		assert.Equal(t, fresh, pinnedOn(b.client)-before)
	})
}

func TestEmulatedGrownWindowsGiveWayToNewConnections(t *testing.T) {
	onEachPairInBubble(t, func(t *testing.T, b twoHosts) {
		client, server := b.pair(t)
		b.fabric.Link(b.client, b.server).SetDelay(time.Millisecond)
		burst(t, client, server, 1<<20)
		burst(t, server, client, 1<<20)
		for _, host := range []*rconntest.Host{b.client, b.server} {
			require.Greater(t, pinnedOn(host), 1<<20)
			host.SetMemlockLimit(1 << 20) // the windows must come back too, not only the rings
		}
		b.pair(t)
		burst(t, client, server, 1<<20)
		assert.LessOrEqual(t, max(pinnedOn(b.client), pinnedOn(b.server)), 512<<10, "growth should stop at half of the limit")
	})
}

func TestEmulatedCopiesInPlace(t *testing.T) {
	b := newTwoHosts(t, rconntest.MLX4, rconntest.QLNXR)
	client, server := b.pair(t)
	name, data := filepath.Join(t.TempDir(), "file"), noise(5<<20)
	require.NoError(t, os.WriteFile(name, data, 0o600))
	file, err := os.Open(name)
	require.NoError(t, err)
	defer file.Close()

	echoing := inBackground(func() error { defer server.Close(); _, err := io.Copy(server, server); return err })
	sending := inBackground(func() error { defer client.CloseWrite(); _, err := io.Copy(client, file); return err }) //nolint:errcheck // the echo would not end
	var echo bytes.Buffer
	_, err = io.Copy(&echo, client)
	require.NoError(t, err)
	require.NoError(t, sending())
	require.NoError(t, echoing())
	require.True(t, bytes.Equal(data, echo.Bytes()))
}

// misuseInPlace keeps buffers until their memory has been given up, and then uses them.
func misuseInPlace(t *testing.T, n network, awaitRelease func()) {
	dialled, accepted := n.pair(t)
	client, server := dialled.(*rconn.Conn), accepted.(*rconn.Conn)
	var kept [][]byte
	keep := func(buffer []byte) int {
		kept = append(kept, buffer)
		return len(buffer)
	}
	for range 64 {
		_, err := client.WriteInPlace(rconn.MaxInPlace, keep)
		require.NoError(t, err)
		for left := rconn.MaxInPlace; left > 0; {
			consumed, err := server.ReadInPlace(keep)
			require.NoError(t, err)
			left -= consumed
		}
		time.Sleep(time.Microsecond) // as in burst
	}
	_, err := client.WriteInPlace(rconn.MaxInPlace+1, keep)
	require.ErrorContains(t, err, "the range is 0 to")
	_, err = client.WriteInPlace(4, func([]byte) int { return 5 })
	require.ErrorContains(t, err, "outside the 4 bytes")
	require.Panics(t, func() { _, _ = client.WriteInPlace(4, func([]byte) int { panic("in fill") }) })

	write(t, client, []byte("intact"))
	require.Panics(t, func() { _, _ = server.ReadInPlace(func([]byte) int { panic("in use") }) })
	_, err = server.ReadInPlace(func([]byte) int {
		assert.ErrorContains(t, readError(server), "lent")
		return -1
	})
	require.ErrorContains(t, err, "outside the")
	requireRead(t, server, []byte("intact"))

	require.NoError(t, client.Close())
	require.NoError(t, server.Close())
	awaitRelease()
	runtime.GC()
	for _, buffer := range kept {
		clear(buffer) // a fault here ends the test
	}
}

func TestEmulatedMisuseInPlaceIsAnError(t *testing.T) {
	onEachPairInBubble(t, func(t *testing.T, b twoHosts) { misuseInPlace(t, b.network, func() { time.Sleep(time.Minute) }) })
}
