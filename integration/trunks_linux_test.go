package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// crowdCases want a network that could fall back, to show that it does not.
var crowdCases = map[string]func(lab, *testing.T){
	"dials at once":                  lab.dialsAtOnce,
	"idle connections":               lab.idleConnectionsAreCheap,
	"stalled readers":                lab.stalledReadersHoldUpNobody,
	"a dial on an open trunk":        lab.dialOnAnOpenTrunkMakesNothing,
	"a dial after the listener":      lab.dialAfterTheListenerHasClosed,
	"a server with clients that lag": lab.serverClosesWithoutItsClients,
}

func TestCrowds(t *testing.T) {
	t.Run("shm", func(t *testing.T) {
		runOnLabs(t, crowdCases, func(*testing.T) lab {
			return lab{
				network:    libraryNetwork("127.0.0.1", rconn.SHM, sharedOrTCP),
				queuePairs: func() int { return 0 },
			}
		})
	})
	t.Run("emulated", func(t *testing.T) {
		runOnLabs(t, crowdCases, func(t *testing.T) lab { return newEmulatedLab(t).lab })
	})
}

// Both ends are in one process, and so have the usual memlock limit between them.
func TestKernelCrowdsOfThousands(t *testing.T) {
	needKernel(t)
	for name, test := range crowdCases {
		t.Run(name, func(t *testing.T) {
			if inOwnProcess(t) {
				require.NoError(t, dropRoot(strconv.Itoa(8<<20)))
				b := guestLab(t)
				b.network = libraryNetwork(testbed.IPv4, rconn.RDMA, rconn.Config{}) // with no more patience than a user's
				test(b, t)
			}
		})
	}
}

// sizedHere makes allowance for a guest's emulated processor.
func sizedHere(onAHost, inAGuest int) int {
	if os.Getenv(testbed.Env) != "" {
		return inAGuest
	}
	return onAHost
}

func sized(usually, inFull int) int {
	if fullRun {
		return inFull
	}
	return usually
}

// A crowd is connections without the cost of a deadline and a cleanup for each.
type crowd struct{ clients, servers []net.Conn }

func newCrowd(t *testing.T) *crowd {
	c := new(crowd)
	t.Cleanup(func() {
		for _, conn := range append(c.clients, c.servers...) {
			_ = conn.Close()
		}
	})
	return c
}

func (c *crowd) add(t *testing.T, n network, l net.Listener, count int) {
	for range count {
		client, err := n.dial(t.Context(), "tcp", l.Addr().String())
		require.NoError(t, err)
		setAcceptDeadline(t, l, patience)
		server, err := l.Accept()
		require.NoError(t, err)
		c.clients, c.servers = append(c.clients, client), append(c.servers, server)
		require.Equal(t, n.transport, transportOf(client))
	}
}

func (b lab) dialsAtOnce(t *testing.T) {
	count := sizedHere(sized(5000, 10_000), sized(2000, 5000))
	l, c, ctx := b.listener(t), newCrowd(t), t.Context() // of a deadline, TCP would get the most
	var dials sync.WaitGroup
	clients, failures, together := make([]net.Conn, count), make([]error, count), make(chan struct{})
	for i := range count {
		dials.Go(func() {
			<-together
			clients[i], failures[i] = b.dial(ctx, "tcp", l.Addr().String())
		})
	}
	close(together)
	peers := map[string]bool{}
	for range count {
		setAcceptDeadline(t, l, patience)
		server, err := l.Accept()
		require.NoError(t, err)
		c.servers, peers[server.RemoteAddr().String()] = append(c.servers, server), true
	}
	dials.Wait()
	require.NoError(t, errors.Join(failures...))
	c.clients = clients
	transports, reasons := map[rconn.Transport]int{}, map[string]int{}
	for _, client := range clients {
		transports[transportOf(client)]++
		reasons[fmt.Sprint(fallback.ReasonOf(client))]++
		delete(peers, client.LocalAddr().String())
	}
	assert.Equal(t, map[rconn.Transport]int{b.transport: count}, transports, reasons)
	assert.Empty(t, peers)
	assert.LessOrEqual(t, b.queuePairs(), 2)
}

// inOwnProcess reports false after it has run the test in a new process, where no other
// test's memory comes or goes.
func inOwnProcess(t *testing.T) bool {
	const variable = "RCONN_TEST_ALONE"
	if os.Getenv(variable) != "" {
		return true
	}
	self, err := os.Executable()
	require.NoError(t, err)
	child := start(t, []string{variable + "=1"}, self, "-test.v", "-test.timeout=10m", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	printed, _ := io.ReadAll(child.stdout) // with no limit, since it bounds its own waits
	output := string(printed)
	require.NoError(t, child.cmd.Wait(), "%s%s", output, &child.stderr)
	require.Contains(t, output, "--- PASS: "+t.Name())
	for _, line := range regexp.MustCompile(`_test\.go:\d+: (.*)`).FindAllStringSubmatch(output, -1) {
		t.Log(line[1])
	}
	return false
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // pools take two
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// kernelObjects names the process's descriptors and shared mappings.
func kernelObjects(t *testing.T) map[string]bool {
	objects := map[string]bool{}
	descriptors, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	for _, fd := range descriptors {
		if target, err := os.Readlink("/proc/self/fd/" + fd.Name()); err == nil {
			objects[fd.Name()+" "+target] = true
		}
	}
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	for line := range strings.Lines(string(maps)) {
		if strings.HasSuffix(strings.Fields(line)[1], "s") {
			objects[line] = true
		}
	}
	return objects
}

func newKernelObjects(t *testing.T, before map[string]bool) (added []string) {
	for object := range kernelObjects(t) {
		if !before[object] {
			added = append(added, object)
		}
	}
	return added
}

func (b lab) idleConnectionsAreCheap(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	const listeners = 4
	count, c := sizedHere(sized(10_000, 100_000), 1000), newCrowd(t)
	objects, goroutines := kernelObjects(t), runtime.NumGoroutine()
	var ls [listeners]net.Listener
	for i := range ls {
		ls[i] = b.listener(t)
	}
	empty := liveHeap()
	grow := func(by int) (heap int) {
		for _, l := range ls {
			c.add(t, b.network, l, by/listeners)
		}
		return liveHeap() - empty
	}
	tenth := grow(count / 10)
	whole := grow(count - count/10)
	added := newKernelObjects(t, objects)
	t.Logf("%d connections: %d bytes an end, %d descriptors and mappings, %d queue pairs", count, whole/(2*count), len(added), b.queuePairs())
	assert.LessOrEqual(t, b.queuePairs(), 16)
	assert.LessOrEqual(t, whole/(2*count), 2<<10)
	assert.LessOrEqual(t, whole, 11*tenth)
	assert.LessOrEqual(t, len(added), 64)
	assert.LessOrEqual(t, runtime.NumGoroutine()-goroutines, 64)
	if fullRun {
		time.Sleep(time.Second)
		before := processorTime(t)
		time.Sleep(5 * time.Second)
		t.Logf("idle for 5 s, they took %v of a processor", processorTime(t)-before)
	}
}

func processorTime(t *testing.T) time.Duration {
	var usage syscall.Rusage
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func (b lab) stalledReadersHoldUpNobody(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	// Each holds its first window, and those that fill it first share a quarter of the budget.
	const window, shared = 128 << 10, 64 << 20
	count, l, c := sized(200, 1000), b.listener(t), newCrowd(t)
	c.add(t, b.network, l, count)
	block := tooMuch()
	before := liveHeap()
	for _, client := range c.clients {
		go client.Write(block) //nolint:errcheck // it ends with the test
	}
	eventually(t, func() error {
		for _, server := range c.servers {
			if metrics := rconn.MetricsOf(server); metrics.BytesReceived < window {
				return fmt.Errorf("a stalled reader holds %d bytes", metrics.BytesReceived)
			}
		}
		return nil
	})
	assert.Less(t, liveHeap()-before, count*(window+32<<10)+shared)

	source, sink := b.connect(t, l.Addr().String()), b.accept(t, l)
	go writeError(source) //nolint:errcheck // likewise
	bulk := inBackground(func() error { _, err := io.CopyN(io.Discard, sink, int64(sizedHere(64<<20, 16<<20))); return err })
	client, server := b.connect(t, l.Addr().String()), b.accept(t, l)
	go io.Copy(server, server) //nolint:errcheck // likewise
	for range 200 {
		requireEcho(t, client)
	}
	require.NoError(t, bulk())
	requireRead(t, c.servers[0], block[:4*window])
}

func (b lab) dialOnAnOpenTrunkMakesNothing(t *testing.T) {
	l, c := b.listener(t), newCrowd(t)
	madeBy := func(dials int) int {
		objects, queuePairs := kernelObjects(t), b.queuePairs()
		c.add(t, b.network, l, dials)
		return len(newKernelObjects(t, objects)) + b.queuePairs() - queuePairs
	}
	require.Positive(t, madeBy(1), "the count does not see a trunk")
	require.NoError(t, errors.Join(c.clients[0].Close(), c.servers[0].Close()))
	assert.Zero(t, madeBy(100))
}

func (b lab) dialAfterTheListenerHasClosed(t *testing.T) {
	l := b.listener(t)
	address := l.Addr().String()
	client, server := b.connect(t, address), b.accept(t, l)
	for range 3 {
		require.NoError(t, l.Close())
		l = b.listenerAt(t, address)
		b.connect(t, address)
		b.accept(t, l)
	}
	require.NoError(t, l.Close())
	_, err := b.dial(bounded(t), "tcp", address)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	write(t, client, farewell)
	requireRead(t, server, farewell)
}

// http.Server closes its connections one by one, so none may be left waiting for its reader.
func (b lab) serverClosesWithoutItsClients(t *testing.T) {
	const count = 40
	l, accepted := b.listener(t), make(chan net.Conn, count)
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(tooMuch()) }),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			accepted <- conn
			return ctx
		},
	}
	serving := inBackground(func() error { return server.Serve(l) })
	for range count {
		client := b.connect(t, l.Addr().String())
		write(t, client, []byte("GET / HTTP/1.0\r\n\r\n"))
		requireRead(t, client, []byte("HTTP"))
	}
	require.NoError(t, server.Close())
	require.ErrorIs(t, serving(), http.ErrServerClosed)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for range count {
		require.NoError(t, await(t, accepted).(drainable).Drain(ended))
	}
}
