package integration

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/tcp"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

// twoHosts are emulated. As a network, they dial from one to the other.
type twoHosts struct {
	network
	fabric         *rconntest.Fabric
	client, server *rconntest.Host
}

func kernelOf(host *rconntest.Host) *emulator.Host {
	return uverbs.Host(host.Verbs()).Kernel().(*emulator.Host)
}

func tcpOf(host *rconntest.Host) *tcp.Host { return kernelOf(host).TCP.(*tcp.Host) }

func queuePairsOn(host *rconntest.Host) int { return len(kernelOf(host).Sendings()) }

// newTwoHosts also checks that the hosts hold nothing once their fabric is closed.
func newTwoHosts(t *testing.T, from, to rconntest.Adapter) twoHosts {
	return twoHostsOn(t, rconntest.NewFabric(), from, to)
}

func twoHostsOn(t *testing.T, fabric *rconntest.Fabric, from, to rconntest.Adapter) twoHosts {
	b := twoHosts{fabric: fabric}
	var err error
	b.server, err = b.fabric.AddHost(to, netip.MustParseAddr("192.0.2.1"))
	require.NoError(t, err)
	b.client, err = b.fabric.AddHost(from, netip.MustParseAddr("192.0.2.2"))
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, inBackground(b.fabric.Close)())
		assert.Zero(t, kernelOf(b.client).Usage())
		assert.Zero(t, kernelOf(b.server).Usage())
	})
	b.network = emulatedNetwork(b.client, b.server)
	b.cut = func() (restore func()) {
		b.link().Cut()
		return b.link().Restore
	}
	return b
}

// dedicated has each dial make a queue pair.
func (b twoHosts) dedicated() twoHosts {
	b.client.SetConfig(rconn.Config{Dedicated: true})
	return b
}

func emulatedNetwork(client, server *rconntest.Host) network {
	listen := func(_ context.Context, network, address string) (net.Listener, error) {
		return server.Listen(network, address)
	}
	return network{host: server.Addr().String(), dialHost: client.Addr().String(), transport: rconn.RDMA, listen: listen, dial: client.DialContext}
}

// adapterPairs has each adapter with its like, and unlike ones that share a link layer.
var adapterPairs = []struct{ from, to rconntest.Adapter }{
	{rconntest.MLX4, rconntest.MLX4},
	{rconntest.MLX5, rconntest.MLX5},
	{rconntest.MTHCA, rconntest.MTHCA},
	{rconntest.MTHCATavor, rconntest.MTHCATavor},
	{rconntest.QLNXR, rconntest.QLNXR},
	{rconntest.MLX4, rconntest.QLNXR},
}

func onEachPair(t *testing.T, test func(*testing.T, twoHosts)) {
	for _, pair := range adapterPairs {
		t.Run(fmt.Sprintf("%s to %s", pair.from, pair.to), func(t *testing.T) { test(t, newTwoHosts(t, pair.from, pair.to)) })
	}
}

func TestEmulatedConformance(t *testing.T) {
	onEachPair(t, func(t *testing.T, b twoHosts) { b.conform(t) })
}

func TestEmulatedConformanceOfBareRsockets(t *testing.T) {
	newTwoHosts(t, rconntest.MLX4, rconntest.QLNXR).withoutTrunks().conform(t)
}

func TestEmulatedHashedTransfer(t *testing.T) {
	size := 16 << 20
	if fullRun {
		size = 1 << 30
	}
	onEachPair(t, func(t *testing.T, b twoHosts) {
		client, server := b.pair(t)
		requireHashedTransfer(t, client, server, size)
	})
}

// requireHashedTransfer sends writes of every order of size, and then EOF. Its
// patience is for each step, not for the whole.
func requireHashedTransfer(t *testing.T, from, to halfCloser, size int) {
	sent, received := sha256.New(), sha256.New()
	writing := inBackground(func() error {
		source, random := noise(4<<20), rand.New(rand.NewPCG(uint64(size), 0))
		for left := size; left > 0; {
			length := min(left, 1+random.IntN(1<<random.IntN(21)))
			piece := source[random.IntN(len(source)-length):][:length]
			sent.Write(piece)
			err := from.SetWriteDeadline(time.Now().Add(patience))
			if _, failure := from.Write(piece); errors.Join(err, failure) != nil {
				return errors.Join(err, failure)
			}
			left -= length
		}
		return from.CloseWrite()
	})
	for left := int64(size); left > 0; left -= 1 << 20 {
		require.NoError(t, to.SetReadDeadline(time.Now().Add(patience)))
		_, err := io.CopyN(received, to, min(left, 1<<20))
		require.NoError(t, err)
	}
	requireEOF(t, to)
	require.NoError(t, writing())
	require.Equal(t, sent.Sum(nil), received.Sum(nil))
}

func TestEmulatedStreamsKeepToUnequalInlineSizes(t *testing.T) {
	for _, limits := range [][2]int{{0, 64}, {64, 128}, {128, 0}} {
		t.Run(fmt.Sprint(limits[0], " and ", limits[1]), func(t *testing.T) {
			onEachPair(t, func(t *testing.T, b twoHosts) {
				b.client.SetInlineLimit(uint32(limits[0]))
				b.server.SetInlineLimit(uint32(limits[1]))
				client, server := b.pair(t)
				// Twice and more, since a frame that meets the ring's end goes in two pieces.
				for size := range 900 {
					size = 1 + size%300
					write(t, client, noise(size))
					requireRead(t, server, noise(size))
					write(t, server, noise(size))
					requireRead(t, client, noise(size))
				}
				// Past the point where windows grow, and are published anew.
				requireHashedTransfer(t, client, server, 1<<20)
				requireHashedTransfer(t, server, client, 1<<20)
				assert.Equal(t, limits[0], kernelOf(b.client).LargestInline())
				assert.Equal(t, limits[1], kernelOf(b.server).LargestInline())
			})
		})
	}
}

func TestEmulatedIPv6(t *testing.T) {
	fabric := rconntest.NewFabric()
	closeAtEnd(t, fabric)
	server, err := fabric.AddHost(rconntest.QLNXR, netip.MustParseAddr("2001:db8::1"))
	require.NoError(t, err)
	client, err := fabric.AddHost(rconntest.MLX4, netip.MustParseAddr("2001:db8::2"))
	require.NoError(t, err)

	from, to := emulatedNetwork(client, server).pair(t)
	assert.Equal(t, "2001:db8::2", to.RemoteAddr().(*net.TCPAddr).IP.String())
	requireHashedTransfer(t, from, to, 100_000)
}
