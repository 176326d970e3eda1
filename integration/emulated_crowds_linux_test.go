package integration

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

// countCommands counts those that either host gives its kernel from now on.
func (b emulatedLab) countCommands() *atomic.Int64 {
	count := new(atomic.Int64)
	for _, host := range []*rconntest.Host{b.client, b.server} {
		kernelOf(host).Intercept(func(uverbs.Command) error { count.Add(1); return nil })
		kernelOf(host).InterceptCM(func(uverbs.CMCommand) error { count.Add(1); return nil })
	}
	return count
}

func TestEmulatedDialOnAnOpenTrunkCostsNoCommand(t *testing.T) {
	onEmulatedLab(t, func(t *testing.T, b emulatedLab) {
		l, commands := b.listener(t), b.countCommands()
		call := func() {
			client, server := b.connect(t, l.Addr().String()), b.accept(t, l)
			write(t, client, farewell)
			requireRead(t, server, farewell)
			require.NoError(t, errors.Join(client.Close(), server.Close()))
			synctest.Wait()
		}
		call()
		require.Positive(t, commands.Swap(0))
		b.dropTCP(addressOf(l.Addr()).Port()) // nor may it need TCP
		for range 1000 {
			call()
		}
		assert.Zero(t, commands.Load())
	})
}

// goroutinesStarted counts each firing of a time.AfterFunc too.
func goroutinesStarted() int {
	sample := []metrics.Sample{{Name: "/sched/goroutines-created:goroutines"}}
	metrics.Read(sample)
	return int(sample[0].Value.Uint64())
}

// A fake clock stands still while any goroutine runs, so nothing can be polling either.
func TestEmulatedIdleConnectionsCauseNoWork(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	onEmulatedLab(t, func(t *testing.T, b emulatedLab) {
		const minutes, trunkEnds = 10, 8
		type work struct{ requests, commands, goroutines int }
		listeners := []net.Listener{b.listener(t), b.listener(t), b.listener(t), b.listener(t)}
		c, commands := newCrowd(t), b.countCommands()
		soFar := func() work {
			synctest.Wait()
			return work{kernelOf(b.client).Requests() + kernelOf(b.server).Requests(), int(commands.Load()), goroutinesStarted()}
		}
		idleWithMore := func(count int) work {
			for _, l := range listeners {
				c.add(t, b.network, l, count/len(listeners))
			}
			time.Sleep(5 * time.Minute)
			before := soFar()
			time.Sleep(minutes * time.Minute)
			after := soFar()
			return work{after.requests - before.requests, after.commands - before.commands, after.goroutines - before.goroutines}
		}
		few, many := idleWithMore(len(listeners)), idleWithMore(sized(4000, 100_000))
		t.Logf("in %d idle minutes, a few connections cause %+v, and %d cause %+v", minutes, few, len(c.clients), many)
		assert.Equal(t, trunkEnds*minutes*4, many.requests, "each end of a trunk probes four times a minute")
		assert.LessOrEqual(t, many.commands, few.commands)
		assert.LessOrEqual(t, many.goroutines, few.goroutines+few.goroutines/10) // the runtime starts some of its own
	})
}

func TestEmulatedDialAfterTheServerHasDied(t *testing.T) {
	onEmulatedLab(t, func(t *testing.T, b emulatedLab) {
		address := net.JoinHostPort(b.host, "80")
		b.listenerAt(t, address)
		b.connect(t, address)
		b.server.Kill()
		successor := emulatedNetwork(b.client, b.addHost(t, b.server.Addr()))
		l := successor.listenerAt(t, address)
		for range 2 { // the first finds out that the trunk is dead, and TCP may be quicker than that
			client, err := b.dial(bounded(t), "tcp", address)
			require.NoError(t, err)
			closeAtEnd(t, client)
			successor.transport = transportOf(client)
			write(t, client, farewell)
			requireRead(t, successor.accept(t, l), farewell)
			time.Sleep(5 * time.Second)
		}
		require.Equal(t, rconn.RDMA, successor.transport)
	})
	onEmulatedLab(t, func(t *testing.T, b emulatedLab) {
		client, _ := b.pair(t)
		b.server.Kill()
		require.ErrorIs(t, failureOf(b.dial(bounded(t), "tcp", client.RemoteAddr().String())), syscall.ECONNREFUSED)
	})
}

func TestEmulatedHundredsOfClientsFitTheUsualMemlock(t *testing.T) {
	// The first has the largest rings.
	adapters := []rconntest.Adapter{rconntest.MLX4, rconntest.MLX5, rconntest.MTHCA, rconntest.MTHCATavor, rconntest.QLNXR}
	for _, adapter := range adapters[:sized(1, len(adapters))] {
		t.Run(string(adapter), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { serveHundredsOfHosts(t, adapter) })
		})
	}
}

// serveHundredsOfHosts has the hosts that stream take all the memory that they can, before
// the others dial at once.
func serveHundredsOfHosts(t *testing.T, adapter rconntest.Adapter) {
	const count, streaming = 200, 4
	b := twoHostsOn(t, rconntest.NewFabricWithTCP(), adapter, adapter)
	l := b.listener(t)
	go echoAll(l)
	call := func(number int, then func(net.Conn) error) error {
		host, err := b.fabric.AddHost(adapter, netip.AddrFrom4([4]byte{198, 51, 100, byte(1 + number)}))
		if err != nil {
			return err
		}
		b.fabric.Link(host, b.server).SetDelay(5 * time.Millisecond)
		conn, err := host.DialContext(t.Context(), "tcp", l.Addr().String())
		if err != nil {
			return err
		}
		t.Cleanup(func() { _ = conn.Close() })
		if reason := fallback.ReasonOf(conn); reason != nil {
			return reason
		}
		return then(conn)
	}

	var streams, dials sync.WaitGroup
	var allHaveDialled atomic.Bool
	for number := range streaming {
		streams.Go(func() {
			assert.NoError(t, call(number, func(conn net.Conn) (err error) {
				for err == nil && !allHaveDialled.Load() {
					err = echoed(conn, tooMuch()[:512<<10])
				}
				return err
			}))
		})
	}
	time.Sleep(250 * time.Millisecond)
	assert.GreaterOrEqual(t, pinnedOn(b.server), streaming*512<<10, "the trunks have not grown")
	var failures atomic.Int32
	for number := streaming; number < count; number++ {
		dials.Go(func() {
			if err := call(number, func(conn net.Conn) error { return echoed(conn, farewell) }); err != nil && failures.Add(1) == 1 {
				t.Error("the first failure:", err)
			}
		})
	}
	dials.Wait()
	allHaveDialled.Store(true)
	streams.Wait()
	assert.Zero(t, failures.Load())
	assert.Equal(t, count, queuePairsOn(b.server))
	t.Logf("the server pins %d KiB", pinnedOn(b.server)>>10)
}

func echoAll(l net.Listener) {
	for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}()
	}
}

func echoed(conn net.Conn, data []byte) error {
	writing := inBackground(func() error { return failureOf(conn.Write(data)) })
	return errors.Join(expect(conn, data), writing())
}
