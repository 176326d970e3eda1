package integration

import (
	"net"
	"net/netip"
	"regexp"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

// Two ends that agree on nothing.
var (
	shallowEnd = rconn.Config{SendDepth: 16, ReceiveDepth: 16, InlineSize: 70, SendBuffer: 4096, ReceiveBuffer: 4097, TypeOfService: 104}
	deepEnd    = rconn.Config{SendDepth: 300, ReceiveDepth: 200, InlineSize: 100, SendBuffer: 100_000, ReceiveBuffer: 1 << 20, AckTimeout: time.Second}
)

func configuredNetwork(host string, transport rconn.Transport, dialler, server rconn.Config) network {
	dialler.Transports, server.Transports = only(transport).Transports, only(transport).Transports
	n := libraryNetwork(host, transport, dialler)
	n.listen = (*listener.Config)(&server).Listen
	return n
}

func (n network) requireTransfersBothWays(t *testing.T) {
	client, server := n.pair(t)
	for size := 1; size < 300; size++ { // several times round each receive queue
		write(t, client, noise(size))
		requireRead(t, server, noise(size))
		write(t, server, noise(size))
		requireRead(t, client, noise(size))
	}
	requireHashedTransfer(t, client, server, 2<<20)
	requireHashedTransfer(t, server, client, 256<<10)
}

func TestEmulatedOptions(t *testing.T) {
	onEachPair(t, func(t *testing.T, b twoHosts) {
		b.client.SetConfig(shallowEnd)
		b.server.SetConfig(deepEnd)
		b.requireTransfersBothWays(t)
		assert.Equal(t, 70, kernelOf(b.client).LargestInline())
		assert.Equal(t, 100, kernelOf(b.server).LargestInline())
	})
}

func TestEmulatedFootprintBoundsWhatIsPinned(t *testing.T) {
	onEachPair(t, func(t *testing.T, b twoHosts) {
		b.pair(t) // makes the CQ
		for _, sizes := range []qpstream.Sizes{{}, {SendDepth: 16}, {SendDepth: 128, ReceiveDepth: 200, InlineSize: 128, SendBuffer: 5000}} {
			b.client.SetConfig(rconn.Config{
				SendDepth: sizes.SendDepth, ReceiveDepth: sizes.ReceiveDepth, InlineSize: sizes.InlineSize, SendBuffer: sizes.SendBuffer,
			})
			before := kernelOf(b.client).Usage().PinnedBytes
			b.pair(t)
			assert.LessOrEqual(t, int(kernelOf(b.client).Usage().PinnedBytes-before), sizes.Footprint(), "%+v", sizes)
		}
	})
}

func TestEmulatedPathOptionsReachTheQueuePairs(t *testing.T) {
	for _, c := range []struct {
		dialler, listener rconn.Config
		client, server    emulator.Sending
	}{
		{client: emulator.Sending{AckTimeout: 16}, server: emulator.Sending{AckTimeout: 16}},
		{
			rconn.Config{TypeOfService: 104, AckTimeout: 4096 << 17}, rconn.Config{AckTimeout: 4096<<17 + 1},
			emulator.Sending{TrafficClass: 104, AckTimeout: 17}, emulator.Sending{TrafficClass: 104, AckTimeout: 18},
		},
		{
			rconn.Config{AckTimeout: time.Second}, rconn.Config{},
			emulator.Sending{AckTimeout: 18}, emulator.Sending{AckTimeout: 18},
		},
		{
			rconn.Config{TypeOfService: 104}, rconn.Config{TypeOfService: 32},
			emulator.Sending{TrafficClass: 104, AckTimeout: 16}, emulator.Sending{TrafficClass: 32, AckTimeout: 16},
		},
	} {
		b := newTwoHosts(t, rconntest.MLX5, rconntest.MLX5)
		b.client.SetConfig(c.dialler)
		b.server.SetConfig(c.listener)
		b.pair(t)
		assert.Equal(t, []emulator.Sending{c.client}, kernelOf(b.client).Sendings())
		assert.Equal(t, []emulator.Sending{c.server}, kernelOf(b.server).Sendings())
	}
}

func TestOptionOutOfRangeNamesTheRange(t *testing.T) {
	for want, config := range map[string]rconn.Config{
		"SendDepth is 15; the range is 16 to 32767":           {SendDepth: 15},
		"ReceiveDepth is 32768; the range is 16 to 32767":     {ReceiveDepth: 32768},
		"InlineSize is -1; the range is 16 to 65536":          {InlineSize: -1},
		"SendBuffer is 1; the range is 4096 to 536870912":     {SendBuffer: 1},
		"ReceiveBuffer is -5; the range is 4096 to 536870912": {ReceiveBuffer: -5},
		"PeerMappings is 129; the range is 1 to 128":          {PeerMappings: 129},
		"AckTimeout is 3s; the range is up to 2.147483648s":   {AckTimeout: 3 * time.Second},
		"AckTimeout is -1ns; the range is up to":              {AckTimeout: -1},
	} {
		n := libraryNetwork("127.0.0.1", rconn.TCP, config)
		_, err := n.listen(bounded(t), "tcp", "127.0.0.1:0")
		require.ErrorContains(t, err, want)
		_, err = n.dial(bounded(t), "tcp", packageNet.listener(t).Addr().String())
		require.ErrorContains(t, err, want)
	}
}

// requireLimit has both ends refuse an option, with no fallback, and returns the
// limit that they name.
func (n network) requireLimit(t *testing.T, server net.Listener, option string) int {
	_, listenErr := n.listen(bounded(t), "tcp", net.JoinHostPort(n.host, "0"))
	_, dialErr := n.dial(bounded(t), "tcp", server.Addr().String())
	var limits []string
	for _, err := range []error{listenErr, dialErr} {
		require.Error(t, err)
		require.NotErrorAs(t, err, new(*fallback.Reason))
		match := regexp.MustCompile(option + ` is \d+; the limit of .+ is (\d+)`).FindStringSubmatch(err.Error())
		require.NotNil(t, match, err)
		limits = append(limits, match[1])
	}
	require.Equal(t, limits[0], limits[1])
	limit, err := strconv.Atoi(limits[0])
	require.NoError(t, err)
	return limit
}

func TestEmulatedOptionBeyondTheDeviceNamesTheLimit(t *testing.T) {
	onEachPair(t, func(t *testing.T, b twoHosts) {
		l := b.listener(t)
		limitFor := func(option string, config rconn.Config) int {
			b.client.SetConfig(config)
			n := emulatedNetwork(b.client, b.client)
			return n.requireLimit(t, l, option)
		}
		assert.Equal(t, 8<<20, limitFor("ReceiveBuffer", rconn.Config{ReceiveBuffer: 9 << 20}))
		b.client.SetInlineLimit(100)
		require.Equal(t, 100, limitFor("InlineSize", rconn.Config{InlineSize: 101}))
		b.client.SetConfig(rconn.Config{InlineSize: 100})
		b.connect(t, l.Addr().String())
	})
}

func TestEmulatedDepthBeyondTheDeviceNamesTheLimit(t *testing.T) {
	b := newTwoHosts(t, rconntest.MLX4, rconntest.MLX4)
	b.client.SetMemlockLimit(64 << 20)
	l := b.listener(t)
	b.client.SetConfig(rconn.Config{ReceiveDepth: 32767})
	limit := emulatedNetwork(b.client, b.client).requireLimit(t, l, "ReceiveDepth")
	b.client.SetConfig(rconn.Config{ReceiveDepth: limit + 1})
	require.Equal(t, limit, emulatedNetwork(b.client, b.client).requireLimit(t, l, "ReceiveDepth"))
	b.client.SetConfig(rconn.Config{ReceiveDepth: limit})
	b.connect(t, l.Addr().String())
}

func TestSharedMemoryOptions(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("shm needs Linux")
	}
	configuredNetwork("127.0.0.1", rconn.SHM, shallowEnd, deepEnd).requireTransfersBothWays(t)

	l, withFallback := packageNet.listener(t), []rconn.Transport{rconn.SHM, rconn.TCP}
	buffer := libraryNetwork("127.0.0.1", rconn.SHM, rconn.Config{Transports: withFallback, ReceiveBuffer: 5 << 20}).requireLimit(t, l, "ReceiveBuffer")
	largest := rconn.Config{ReceiveBuffer: buffer}
	configuredNetwork("127.0.0.1", rconn.SHM, largest, largest).requireTransfersBothWays(t)
}

func TestKernelOptions(t *testing.T) {
	needKernel(t)
	configuredNetwork(testbed.IPv4, rconn.RDMA, shallowEnd, deepEnd).requireTransfersBothWays(t)
	for _, config := range []rconn.Config{shallowEnd, deepEnd} {
		configuredNetwork(testbed.IPv4, rconn.RDMA, config, config).playWithRstream(t, workload{size: 300, burst: 300, iterations: 2})
	}

	// The default transports include TCP, and the listener would take that.
	l := libraryNetwork(testbed.IPv4, rconn.RDMA, rconn.Config{}).listener(t)
	limit := libraryNetwork(testbed.IPv4, rconn.RDMA, rconn.Config{InlineSize: 60_000}).requireLimit(t, l, "InlineSize")
	configuredNetwork(testbed.IPv4, rconn.RDMA, rconn.Config{InlineSize: limit}, rconn.Config{}).pair(t)
}

func TestKernelPathOptionsReachTheQueuePairs(t *testing.T) {
	needKernel(t)
	for listeners, want := range map[cm.PathOptions][2]uint8{{}: {104, 18}, {TypeOfService: 32, AckTimeout: time.Second / 4}: {32, 16}} {
		ctx, manager := bounded(t), openManager(t)
		l, err := manager.Listen(anyPort(testbed.IPv4), cm.ListenOptions{Path: listeners})
		require.NoError(t, err)
		closeAtEnd(t, l)
		outgoing, err := manager.Resolve(ctx, netip.AddrPort{}, l.Addr(), cm.PathOptions{TypeOfService: 104, AckTimeout: time.Second})
		require.NoError(t, err)
		client := newRawEnd(t, &outgoing.Conn)
		dialled := inBackground(func() error {
			if _, err := outgoing.Connect(ctx, nil); err != nil {
				return err
			}
			return outgoing.Establish()
		})
		incoming, err := l.Next(ctx)
		require.NoError(t, err)
		server := newRawEnd(t, &incoming.Conn)
		require.NoError(t, incoming.Accept(ctx, nil))
		require.NoError(t, dialled())

		for end, want := range map[*rawEnd][2]uint8{client: {104, 18}, server: want} {
			info, err := end.qp.Query()
			require.NoError(t, err)
			assert.Equal(t, want, [2]uint8{info.Recv.Path.TrafficClass, info.Send.AckTimeout})
		}
	}
}
