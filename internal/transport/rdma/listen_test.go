package rdma

import (
	"context"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/emulator/mlx4"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// aRescan is long enough for a listener to have looked at its devices.
const aRescan = rescanEvery + time.Millisecond

// listenBesideTCP returns a listener that may start down, and what it is told.
func (m *machine) listenBesideTCP(ctx context.Context, t *testing.T, address netip.AddrPort) (*Listener, <-chan *fallback.Reason) {
	changes := make(chan *fallback.Reason, 16)
	l, err := m.rdma.listen(ctx, address, listenOptions{
		MayStartDown: true, Refused: func(netip.AddrPort, error) {}, Changed: func(now *fallback.Reason) { changes <- now },
	})
	require.NoError(t, err)
	return l, changes
}

// holdUp keeps one kind of command in the kernel until release is called.
func (m *machine) holdUp(held uverbs.Command) (release func()) {
	released := make(chan struct{})
	m.Intercept(func(cmd uverbs.Command) error {
		if cmd == held {
			<-released
		}
		return nil
	})
	return func() { close(released) }
}

func requireDown(t *testing.T, l *Listener, want fallback.Cause) {
	t.Helper()
	require.NotNil(t, l.Down())
	require.Equal(t, want, l.Down().Cause, l.Down())
}

func TestListenerWithTooLittleMemlockSaysSo(t *testing.T) {
	onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
		server.SetMemlockLimit(64 << 10)
		l, changes := server.listenBesideTCP(t.Context(), t, serverAddress)
		defer l.Close()
		requireDown(t, l, fallback.Memlock)
		_ = requireDialCause(t, client, fallback.PeerMemlock)
		tried := server.selfTests.Load()
		time.Sleep(10 * aRescan)
		assert.Equal(t, tried, server.selfTests.Load(), "nothing has changed")

		server.SetMemlockLimit(8 << 20)
		require.Nil(t, <-changes)
		connect(t, client, l)()
	})
}

func TestListenerThatRefusesEveryDialSaysWhy(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*machine) (mend func())
		want  fallback.Cause
	}{
		"memlock has run out": {func(m *machine) func() {
			m.SetMemlockLimit(0)
			return func() { m.SetMemlockLimit(8 << 20) }
		}, fallback.Memlock},
		"a command fails": {func(m *machine) func() {
			m.Refuse(uverbs.CmdCreateQP, syscall.EIO)
			return func() { m.Refuse(uverbs.CmdCreateQP, nil) }
		}, fallback.Failed},
		"a command is stuck": {func(m *machine) func() { return m.holdUp(uverbs.CmdAllocPD) }, fallback.Failed},
	} {
		t.Run(name, func(t *testing.T) {
			onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
				l, changes := server.listenBesideTCP(t.Context(), t, serverAddress)
				defer l.Close()
				require.Nil(t, l.Down())
				mend := c.spoil(server)
				_, err := client.dial(t.Context())
				assert.Error(t, err) //nolint:testifylint // it must be mended whatever happens
				time.Sleep(setUpLimit + aRescan)
				down := l.Down()
				mend()
				require.NotNil(t, down)
				assert.Equal(t, c.want, down.Cause, down)
				assert.Equal(t, c.want, (<-changes).Cause)

				require.Nil(t, <-changes, "no dial is needed to find that it works again")
				connect(t, client, l)()
			})
		})
	}
}

func TestIdleListenerGivesItsDeviceNoCommand(t *testing.T) {
	onFabric(t, mlx4.New, func(t *testing.T, _, server *machine) {
		defer mustListen(t, server).Close()
		server.Intercept(func(cmd uverbs.Command) error {
			t.Error("command", cmd)
			return nil
		})
		defer server.Intercept(nil)
		time.Sleep(10 * time.Minute)
	})
}

func TestListenObeysItsContext(t *testing.T) {
	for name, held := range map[string]uverbs.Command{"opening": uverbs.CmdQueryDevice, "self-test": uverbs.CmdModifyQP} {
		t.Run(name, func(t *testing.T) {
			onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
				release, start := server.holdUp(held), time.Now()
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				l, changes := server.listenBesideTCP(ctx, t, serverAddress)
				defer l.Close()
				took, down := time.Since(start), l.Down()
				release()
				assert.Equal(t, time.Second, took)
				require.ErrorIs(t, down, context.DeadlineExceeded)

				require.Nil(t, <-changes)
				assert.Equal(t, time.Second, time.Since(start), "it comes up as soon as it can")
				connect(t, client, l)()
			})
		})
	}
}

func TestCloseDoesNotWaitForAStuckDevice(t *testing.T) {
	onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
		l := mustListen(t, server)
		defer server.holdUp(uverbs.CmdAllocPD)()
		go client.dial(t.Context()) //nolint:errcheck // it is only there to get stuck
		synctest.Wait()
		start := time.Now()
		l.Close()
		assert.Zero(t, time.Since(start))
	})
}

func TestDialLeavesASlowDeviceToGetReady(t *testing.T) {
	for name, held := range map[string]uverbs.Command{"opening": uverbs.CmdQueryDevice, "self-test": uverbs.CmdModifyQP} {
		t.Run(name, func(t *testing.T) {
			onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
				l := mustListen(t, server)
				defer l.Close()
				release := client.holdUp(held)
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				_, err := client.dial(ctx)
				release()
				require.ErrorIs(t, err, context.DeadlineExceeded)
				synctest.Wait()
				assert.EqualValues(t, 1, client.selfTests.Load())
				connect(t, client, l)()
				assert.EqualValues(t, 1, client.selfTests.Load())
			})
		})
	}
}

func TestDeviceStaysOpenBetweenOccasionalDials(t *testing.T) {
	onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
		l := mustListen(t, server)
		defer l.Close()
		connect(t, client, l)()
		client.Refuse(uverbs.CmdQueryDevice, syscall.EIO) // so it cannot be opened again
		for range 3 {
			time.Sleep(time.Minute)
			connect(t, client, l)()
		}
	})
}

func TestLowPort(t *testing.T) {
	t.Run("without the right", func(t *testing.T) {
		onFabric(t, mlx4.New, func(t *testing.T, _, server *machine) {
			server.DropPrivileges()
			l, _ := server.listenBesideTCP(t.Context(), t, serverAddress)
			defer l.Close()
			requireDown(t, l, fallback.LowPort)
			require.ErrorIs(t, l.Down(), syscall.EACCES)
		})
	})
	t.Run("the right is given up", func(t *testing.T) {
		onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
			server.Refuse(uverbs.CmdModifyQP, syscall.EIO)
			l, changes := server.listenBesideTCP(t.Context(), t, serverAddress)
			defer l.Close()
			requireDown(t, l, fallback.SelfTest)
			server.DropPrivileges()
			server.Refuse(uverbs.CmdModifyQP, nil)
			time.Sleep(failureMemory + aRescan)
			require.Nil(t, l.Down())

			server.FailOver()
			time.Sleep(time.Minute)
			assert.Len(t, changes, 1)
			connect(t, client, l)()
		})
	})
}

func TestListenerThatHasTakenAConnectionIsUp(t *testing.T) {
	onFabric(t, mlx4.New, func(t *testing.T, client, server *machine) {
		server.SetMemlockLimit(8 << 20)
		server.Refuse(uverbs.CmdRegMR, syscall.ENOMEM) // as if others had pinned it all
		l, _ := server.listenBesideTCP(t.Context(), t, serverAddress)
		defer l.Close()
		requireDown(t, l, fallback.Memlock)

		server.Refuse(uverbs.CmdRegMR, nil)
		connect(t, client, l)()
		time.Sleep(aRescan)
		assert.Nil(t, l.Down())
	})
}
