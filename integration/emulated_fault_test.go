package integration

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconntest"
)

func (b twoHosts) link() *rconntest.Link { return b.fabric.Link(b.client, b.server) }

// unlikeHosts are for a test that spends its time waiting for a timeout.
func unlikeHosts(t *testing.T) twoHosts {
	t.Parallel()
	return newTwoHosts(t, rconntest.MLX4, rconntest.QLNXR)
}

func TestEmulatedDelayKeepsOrder(t *testing.T) {
	onEachPair(t, func(t *testing.T, b twoHosts) {
		b.link().SetDelay(time.Millisecond)
		client, server := b.pair(t)
		requireHashedTransfer(t, client, server, 2<<20)

		// What is sent after the delay has gone must wait for what was sent before.
		const delay = 20 * time.Millisecond
		b.link().SetDelay(delay)
		start := time.Now()
		write(t, server, noise(5000))
		b.link().SetDelay(0)
		write(t, server, noise(6000))
		requireRead(t, client, noise(5000))
		assert.GreaterOrEqual(t, time.Since(start), delay)
		requireRead(t, client, noise(6000))
	})
}

func TestEmulatedShortCutLosesNothing(t *testing.T) {
	onEachPair(t, func(t *testing.T, b twoHosts) {
		client, server := b.pair(t)
		b.link().Cut()
		write(t, client, noise(30_000))
		require.NoError(t, server.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
		require.ErrorIs(t, readError(server), os.ErrDeadlineExceeded)

		b.link().Restore()
		require.NoError(t, server.SetReadDeadline(time.Now().Add(patience)))
		requireRead(t, server, noise(30_000))
		requireHashedTransfer(t, server, client, 100_000)
	})
}

func TestEmulatedLongCutTimesOut(t *testing.T) {
	b := unlikeHosts(t)
	client, server := b.pair(t)
	write(t, client, []byte("before"))
	b.link().Cut()
	write(t, client, []byte("lost"))
	require.ErrorIs(t, readError(client), syscall.ETIMEDOUT)
	requireRead(t, server, []byte("before"))
	require.ErrorIs(t, writeError(server), syscall.ETIMEDOUT)

	b.link().Restore()
	require.NotErrorIs(t, readError(server), io.EOF, "a stream that was cut short must not end in good order")
	client, server = b.pair(t)
	requireHashedTransfer(t, client, server, 1000)
}

func TestEmulatedDialOverACutLink(t *testing.T) {
	b := unlikeHosts(t)
	l := b.listener(t)
	b.link().Cut()
	_, err := b.dial(bounded(t), "tcp", l.Addr().String())
	requireDialCause(t, fallback.PeerSilent, err)

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err = b.dial(ctx, "tcp", l.Addr().String())
	require.ErrorIs(t, err, context.DeadlineExceeded)

	b.link().Restore()
	client := b.connect(t, l.Addr().String())
	assert.Equal(t, client.LocalAddr().String(), b.accept(t, l).RemoteAddr().String(), "a dial that gave up reached Accept")
}

func TestEmulatedKillDuringTheHandshake(t *testing.T) {
	b := unlikeHosts(t)
	manager, err := cm.Open(b.server.Verbs())
	require.NoError(t, err)
	closeAtEnd(t, manager)
	l, err := manager.Listen(netip.AddrPortFrom(b.server.Addr(), 0), cm.ListenOptions{})
	require.NoError(t, err)

	ctx := bounded(t)
	dialling := inBackground(func() error { _, err := b.dial(ctx, "tcp", l.Addr().String()); return err })
	_, err = l.Next(ctx)
	require.NoError(t, err)
	b.server.Kill()
	requireDialCause(t, fallback.PeerSilent, dialling())
}

func TestEmulatedKill(t *testing.T) {
	b := unlikeHosts(t)
	l := b.listener(t)
	client := b.connect(t, l.Addr().String())
	server := b.accept(t, l)
	reading := inBackground(func() error { return readError(server) })
	accepting := inBackground(func() error { _, err := l.Accept(); return err })

	b.server.Kill()
	for _, err := range []error{reading(), accepting()} {
		require.ErrorAs(t, err, new(*net.OpError))
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	}
	_, err := b.server.Listen("tcp", ":0")
	require.Error(t, err)
	require.ErrorIs(t, writeError(client), syscall.ETIMEDOUT)

	restarted, err := b.fabric.AddHost(rconntest.MLX4, b.server.Addr())
	require.NoError(t, err)
	client, server = emulatedNetwork(b.client, restarted).pair(t)
	requireHashedTransfer(t, client, server, 1000)
}

func TestEmulatedFailedCommandFailsOnlyThatDial(t *testing.T) {
	const refusal = syscall.EXDEV // which nothing else says
	onEachPair(t, func(t *testing.T, b twoHosts) {
		l := b.dedicated().listener(t)
		requireRefused := func(command rconntest.Command) {
			require.NoError(t, b.client.FailCommand(command, refusal))
			_, err := b.dial(bounded(t), "tcp", l.Addr().String())
			require.ErrorIs(t, err, refusal, command)
			require.NoError(t, b.client.FailCommand(command, nil))
		}
		requireRefused(rconntest.OpenDevice)
		// This gets the self-test over with, whose failure would be remembered.
		emulatedNetwork(b.server, b.client).listener(t)
		for _, command := range []rconntest.Command{
			rconntest.CreateCQ, rconntest.AllocPD, rconntest.RegisterMemory, rconntest.CreateQP,
			rconntest.ModifyQP, rconntest.ResolveAddress, rconntest.Connect, rconntest.Accept,
		} {
			requireRefused(command)
		}
		client := b.connect(t, l.Addr().String())
		server := b.accept(t, l)

		for _, command := range []rconntest.Command{rconntest.AllocPD, rconntest.RegisterMemory, rconntest.CreateQP, rconntest.Accept} {
			require.NoError(t, b.server.FailCommand(command, refusal))
			_, err := b.dial(bounded(t), "tcp", l.Addr().String())
			requireDialCause(t, fallback.PeerRefused, err)
			require.NoError(t, b.server.FailCommand(command, nil))
		}
		require.NoError(t, b.server.FailCommand(rconntest.Listen, refusal))
		_, err := b.server.Listen("tcp", ":0")
		require.ErrorIs(t, err, refusal)

		requireHashedTransfer(t, client, server, 100_000)
	})
}

func TestEmulatedMemlockLimit(t *testing.T) {
	onEachPair(t, func(t *testing.T, b twoHosts) {
		l := b.dedicated().listener(t)
		b.client.SetMemlockLimit(0)
		_, err := b.dial(bounded(t), "tcp", l.Addr().String())
		requireDialCause(t, fallback.Memlock, err)

		b.client.SetMemlockLimit(8 << 20)
		client := b.connect(t, l.Addr().String())
		server := b.accept(t, l)

		// First no ring fits, and then the rings do but the buffers do not.
		before := kernelOf(b.client).Usage().PinnedBytes
		b.connect(t, l.Addr().String())
		b.accept(t, l)
		for _, room := range []uint64{0, min(kernelOf(b.client).Usage().PinnedBytes-before, 32<<10) - 12<<10} {
			for host, cause := range map[*rconntest.Host]fallback.Cause{b.client: fallback.Memlock, b.server: fallback.PeerMemlock} {
				host.SetMemlockLimit(kernelOf(host).Usage().PinnedBytes + room)
				_, err = b.dial(bounded(t), "tcp", l.Addr().String())
				requireDialCause(t, cause, err)
				host.SetMemlockLimit(8 << 20)
			}
		}

		// A connection that cannot grow still streams.
		b.client.SetMemlockLimit(0)
		b.server.SetMemlockLimit(0)
		requireHashedTransfer(t, client, server, 2<<20)
	})
}

func TestEmulatedAddressThatNoHostHas(t *testing.T) {
	b := newTwoHosts(t, rconntest.QLNXR, rconntest.MLX4)
	for _, address := range []string{"192.0.2.3:80", "[2001:db8::1]:80"} {
		_, err := b.dial(bounded(t), "tcp", address)
		requireDialCause(t, fallback.NoRoute, err)
	}
	_, err := b.server.Listen("tcp", "192.0.2.2:80")
	require.ErrorIs(t, err, syscall.EADDRNOTAVAIL)
}
