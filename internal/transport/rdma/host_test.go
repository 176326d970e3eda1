package rdma

import (
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/emulator/qlnxr"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
	"github.com/rdmaconn/rdmaconn/internal/qpstream"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/transport"
	"github.com/rdmaconn/rdmaconn/internal/trunk"
	"github.com/rdmaconn/rdmaconn/verbs"
)

var serverAddress = netip.MustParseAddrPort("192.0.2.2:80")

// A machine is a Host over an emulated kernel, which it watches.
type machine struct {
	*emulator.Host
	fabric    *emulator.Fabric
	rdma      *Host
	driver    uverbs.DriverID // if set, what the device claims to be
	selfTests atomic.Int32
	keepsKeys atomic.Bool   // it refuses to deregister
	stuck     chan struct{} // if set, holds each self-test up in the kernel
}

type watchedFile struct {
	uverbs.DeviceFile
	machine *machine
}

func (m *machine) Devices() ([]uverbs.DeviceInfo, error) {
	devices, err := m.Host.Devices()
	if m.driver != 0 {
		devices[0].Driver = m.driver
	}
	return devices, err
}

func (m *machine) OpenDevice(info uverbs.DeviceInfo) (uverbs.DeviceFile, error) {
	file, err := m.Host.OpenDevice(info)
	return watchedFile{file, m}, err
}

// QueryGID is something that only the self-test asks of an mlx4 device.
func (f watchedFile) QueryGID(port uint8, index int) (uverbs.GIDEntry, error) {
	f.machine.selfTests.Add(1)
	if f.machine.stuck != nil {
		<-f.machine.stuck
	}
	return f.DeviceFile.QueryGID(port, index)
}

func (f watchedFile) Command(cmd uverbs.Command, request, response []byte, private uverbs.Private) error {
	if cmd == uverbs.CmdDeregMR && f.machine.keepsKeys.Load() {
		return syscall.EIO
	}
	return f.DeviceFile.Command(cmd, request, response, private)
}

func (m *machine) dial(ctx context.Context) (secure.Carrier, error) {
	return m.dialWith(ctx, RoCEAndInfiniBand)
}

// dialWith makes a queue pair each time.
func (m *machine) dialWith(ctx context.Context, family Family) (secure.Carrier, error) {
	d := &dial{Attempt: transport.SoleAttempt, host: m.rdma, family: family, remote: serverAddress}
	d.Dedicated = true
	return d.run(ctx)
}

func (m *machine) listen() (*Listener, error) {
	return m.rdma.listen(context.Background(), serverAddress, listenOptions{Refused: func(netip.AddrPort, error) {}, Changed: func(*fallback.Reason) {}})
}

// onFabric runs a test on a fake clock, and then requires that all is let go.
func onFabric(t *testing.T, family func() emulator.Family, test func(t *testing.T, client, server *machine)) {
	synctest.Test(t, func(t *testing.T) {
		fabric := emulator.NewFabric()
		defer fabric.Close()
		var machines []*machine
		for _, address := range []netip.Addr{serverAddress.Addr().Prev(), serverAddress.Addr()} {
			kernel, err := fabric.AddHost(family(), address)
			require.NoError(t, err)
			m := &machine{Host: kernel, fabric: fabric}
			m.rdma = &Host{Verbs: verbs.Host(uverbs.NewHost(m))}
			machines = append(machines, m)
		}
		test(t, machines[0], machines[1])
		time.Sleep(time.Hour)
		for _, m := range machines {
			assert.Zero(t, m.Usage())
			assert.Zero(t, m.rdma.pinned.Load())
		}
	})
}

func mustListen(t *testing.T, server *machine) *Listener {
	l, err := server.listen()
	require.NoError(t, err)
	return l
}

// connect returns a function that ends the connection.
func connect(t *testing.T, client *machine, l *Listener) (end func()) {
	dialled, err := client.dial(t.Context())
	if err != nil { // not require, since other goroutines call this
		t.Error(err)
		return func() {}
	}
	accepted := <-l.Streams()
	return func() {
		dialled.Reset()
		accepted.Reset()
	}
}

func requireDialCause(t *testing.T, client *machine, want fallback.Cause) error {
	t.Helper()
	_, err := client.dial(t.Context())
	require.Error(t, err)
	require.Equal(t, want, reasonFor(err).Cause, err)
	return err
}

func TestDeviceIsTestedOnce(t *testing.T) {
	onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
		l := mustListen(t, server)
		defer l.Close()
		assert.EqualValues(t, 1, server.selfTests.Load())
		for range 2 {
			var dials sync.WaitGroup
			for range 4 {
				dials.Go(func() { connect(t, client, l)() })
			}
			dials.Wait()
			time.Sleep(time.Hour)
			require.Zero(t, client.Usage(), "the device should have been closed")
		}
		assert.EqualValues(t, 1, client.selfTests.Load())
		assert.EqualValues(t, 1, server.selfTests.Load())
	})
}

func TestFailedSelfTestStandsForAWhile(t *testing.T) {
	onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
		server.Refuse(uverbs.CmdModifyQP, syscall.EIO)
		_, err := server.listen()
		require.Equal(t, fallback.SelfTest, reasonFor(err).Cause)
		server.Refuse(uverbs.CmdModifyQP, nil)
		time.Sleep(failureMemory)
		l := mustListen(t, server)
		defer l.Close()

		client.Refuse(uverbs.CmdModifyQP, syscall.EACCES)
		require.ErrorContains(t, requireDialCause(t, client, fallback.SelfTest), "mlx4_0")
		client.Refuse(uverbs.CmdModifyQP, nil)
		time.Sleep(failureMemory / 2)
		require.ErrorIs(t, requireDialCause(t, client, fallback.SelfTest), syscall.EACCES)
		time.Sleep(failureMemory / 2)
		connect(t, client, l)()
		assert.EqualValues(t, 2, client.selfTests.Load())
	})
}

func TestSelfTestStuckInTheKernelHoldsNobodyUp(t *testing.T) {
	onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
		defer mustListen(t, server).Close()
		client.stuck = make(chan struct{})
		defer close(client.stuck)

		hurried, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := client.dial(hurried)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, requireDialCause(t, client, fallback.SelfTest), "has not returned")
		assert.EqualValues(t, 1, client.selfTests.Load())
	})
}

func TestReasonNamesADeviceWithNoBackend(t *testing.T) {
	onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
		defer mustListen(t, server).Close()
		client.driver = 12
		require.ErrorContains(t, reasonFor(requireDialCause(t, client, fallback.NoBackend)), "mlx4_0: no back end for kernel driver hns")
	})
}

func eachFamily(t *testing.T, test func(t *testing.T, client, server *machine)) {
	t.Run("mlx4", func(t *testing.T) { onFabric(t, mlx4.New, test) })
	t.Run("qlnxr", func(t *testing.T) { onFabric(t, qlnxr.New, test) })
}

// The limit rises a page at a time, through the self-test's needs and then a
// stream's, so that each ring and region is once the one that does not fit.
func TestAnyShortageOfLockedMemoryIsTheMemlockReason(t *testing.T) {
	eachFamily(t, func(t *testing.T, client, server *machine) {
		server.SetMemlockLimit(0) // which must not cost the listener its device
		l := mustListen(t, server)
		defer l.Close()
		for _, short := range []struct {
			*machine
			cause fallback.Cause
		}{{server, fallback.PeerMemlock}, {client, fallback.Memlock}} {
			for limit := uint64(0); ; limit += 4096 {
				short.SetMemlockLimit(limit)
				s, err := client.dial(t.Context())
				if err == nil {
					require.NotZero(t, limit)
					s.Reset()
					(<-l.Streams()).Reset()
					break
				}
				require.Equal(t, short.cause, reasonFor(err).Cause, err)
				synctest.Wait()
			}
			time.Sleep(time.Hour)
		}
	})
}

func TestRingsCountAsPinned(t *testing.T) {
	eachFamily(t, func(t *testing.T, client, server *machine) {
		l := mustListen(t, server)
		defer l.Close()
		defer connect(t, client, l)()
		assert.InDelta(t, client.Usage().PinnedBytes, client.rdma.pinned.Load(), 8192)
	})
}

func TestIWARPBacklogKeepsToHalfOfTheLimit(t *testing.T) {
	onFabric(t, qlnxr.Config{IWARP: true}.New, func(t *testing.T, client, server *machine) {
		for _, sizes := range []qpstream.Sizes{{}, {SendDepth: 255}} {
			l, err := server.rdma.listen(context.Background(), serverAddress, listenOptions{Family: IWARP, Sizes: sizes})
			require.NoError(t, err)
			var pinned [2]uint64 // the first connection also makes the CQ
			var ends []secure.Carrier
			for i := range pinned {
				dialled, err := client.dialWith(t.Context(), IWARP)
				require.NoError(t, err)
				ends, pinned[i] = append(ends, dialled, <-l.Streams()), server.Usage().PinnedBytes
			}
			assert.LessOrEqual(t, uint64(cap(l.backlog.slots))*(pinned[1]-pinned[0]), server.MemlockLimit()/2, "%+v", sizes)
			for _, s := range ends {
				s.Reset()
			}
			l.Close()
			time.Sleep(time.Minute)
		}
	})
}

func TestMappingThatCannotBeDeregisteredEndsTheConnection(t *testing.T) {
	onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
		l := mustListen(t, server)
		defer l.Close()
		writer, err := client.dial(t.Context())
		require.NoError(t, err)
		defer writer.Reset()
		owner := <-l.Streams()
		defer owner.Reset()
		m, err := owner.(*trunk.Stream).Map(0, 1)
		require.NoError(t, err)

		server.keepsKeys.Store(true)
		require.NoError(t, m.Unmap())
		server.keepsKeys.Store(false)
		require.NoError(t, writer.SetReadDeadline(time.Now().Add(time.Minute)))
		_, err = writer.Read(make([]byte, 1))
		require.ErrorIs(t, err, syscall.ECONNRESET)
	})
}
