package integration

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// rstream reads only after its own burst, which we never read. So when we close,
// half of ours is still waiting for room.
func TestKernelCloseWithUnreadInputDeliversToRstream(t *testing.T) {
	needKernel(t)
	const syncSize, size = 16, 2 << 20
	config := rconn.Config{SendBuffer: 2 * size}
	n := configuredNetwork(testbed.IPv4, rconn.RDMA, config, config)
	l := n.listener(t)
	rstream := workload{size: size, burst: 1, iterations: 1}.rstream(t, "-T", "v", "-s", n.host, "-p", portOf(l.Addr()))
	conn := n.accept(t, l)

	counts := make([]byte, syncSize+size)
	for i := range counts {
		counts[i] = byte(i)
	}
	write(t, conn, counts)
	require.NoError(t, conn.Close())
	requireVerified(t, rstream)
}
