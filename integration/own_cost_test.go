package integration

import (
	"io"
	"net"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/rconntest"
)

// BenchmarkOwnCost runs Conn, the trunk and the mlx5 back end against an emulated adapter, which
// answers within the store to its doorbell. The time in those stores is left out, so that what
// remains is the processor's work for one Write and one Read.
func BenchmarkOwnCost(b *testing.B) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that no event loop does a part elsewhere
	for name, size := range map[string]int{"64B": 64, "64KiB": 64 << 10} {
		b.Run(name, func(b *testing.B) {
			fabric := rconntest.NewFabricWithTCP()
			b.Cleanup(func() { require.NoError(b, fabric.Close()) })
			server, err := fabric.AddHost(rconntest.MLX5, netip.MustParseAddr("192.0.2.1"))
			require.NoError(b, err)
			client, err := fabric.AddHost(rconntest.MLX5, netip.MustParseAddr("192.0.2.2"))
			require.NoError(b, err)
			n := emulatedNetwork(client, server)
			l := n.listener(b)
			ends := [2]net.Conn{n.connect(b, l.Addr().String()), n.accept(b, l)}

			// The buffers grow on other goroutines, which need the processor too.
			message := make([]byte, size)
			for range 200 {
				require.NoError(b, passOn(ends[0], ends[1], message, runtime.Gosched))
				require.NoError(b, passOn(ends[1], ends[0], message, runtime.Gosched))
			}
			var inStores time.Duration
			var stores int
			for _, host := range []*rconntest.Host{client, server} {
				kernelOf(host).TimeStores(func(took time.Duration) { inStores, stores = inStores+took, stores+1 })
			}
			for turn := 0; err == nil && b.Loop(); turn = 1 - turn {
				err = passOn(ends[turn], ends[1-turn], message, func() {})
			}
			require.NoError(b, err)
			own := float64(b.Elapsed()-inStores-time.Duration(stores)*clockCost()) / float64(b.N)
			b.ReportMetric(own, "ns/op")
			b.ReportMetric(float64(size)/own, "GB/s")
		})
	}
}

func passOn(from, to net.Conn, message []byte, between func()) error {
	if _, err := from.Write(message); err != nil {
		return err
	}
	between()
	_, err := io.ReadFull(to, message)
	return err
}

// clockCost is what it adds to time something, beyond the time that is found.
func clockCost() time.Duration {
	const rounds = 100_000
	var found time.Duration
	start := time.Now()
	for range rounds {
		begun := time.Now()
		found += time.Since(begun)
	}
	return (time.Since(start) - found) / rounds
}
