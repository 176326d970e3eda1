package tcp

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/internal/transport"
)

// The conformance suite checks what all of TCP's programs see. These tests need a link or a clock.

const serverAddress = "192.0.2.1:80"

type rig struct {
	*testing.T
	*Network
	client, server End
	listener       net.Listener
}

func onRig(t *testing.T, test func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := rig{T: t, Network: NewNetwork()}
		defer r.Close()
		r.server, r.client = End{r.AddHost(), netip.MustParseAddr("192.0.2.1")}, End{r.AddHost(), netip.MustParseAddr("192.0.2.2")}
		r.server.Host.AddAddress(r.server.Address)
		r.client.Host.AddAddress(r.client.Address)
		var err error
		r.listener, err = r.server.Host.Listen(t.Context(), "tcp", ":80", transport.TCPListenOptions{})
		require.NoError(t, err)
		test(r)
	})
}

func (r rig) dial(options transport.TCPDialOptions) (net.Conn, error) {
	return r.client.Host.Dial(r.Context(), "tcp", serverAddress, options)
}

func (r rig) pair(keepAlive transport.KeepAlive) (client, server net.Conn) {
	client, err := r.dial(transport.TCPDialOptions{KeepAlive: keepAlive})
	require.NoError(r, err)
	server, err = r.listener.Accept()
	require.NoError(r, err)
	r.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, server
}

func (r rig) cut(cut bool) { r.SetCut(r.client, r.server, cut) }

func (r rig) write(conn net.Conn, size int) {
	_, err := conn.Write(make([]byte, size))
	require.NoError(r, err)
}

// requireRest reads to the end, which is EOF if want is nil.
func (r rig) requireRest(conn net.Conn, size int, want error, after time.Duration) {
	r.Helper()
	begun := time.Now()
	count, err := io.Copy(io.Discard, conn)
	require.ErrorIs(r, err, want)
	require.EqualValues(r, size, count)
	require.Equal(r, after, time.Since(begun))
}

func TestDelay(t *testing.T) {
	onRig(t, func(r rig) {
		r.SetDelay(r.client, r.server, 2*time.Second) // so that SYNs are repeated too
		begun := time.Now()
		client, server := r.pair(transport.KeepAlive{})
		require.Equal(r, 6*time.Second, time.Since(begun))
		r.write(client, 1)
		r.SetDelay(r.client, r.server, 0)
		require.NoError(r, client.Close())
		r.requireRest(server, 1, nil, 2*time.Second)

		require.NoError(r, r.listener.(*listener).SetDeadline(time.Now().Add(time.Hour)))
		_, err := r.listener.Accept()
		require.ErrorIs(r, err, os.ErrDeadlineExceeded, "one dial, one connection")
	})
}

func TestOutageLosesNothing(t *testing.T) {
	onRig(t, func(r rig) {
		client, server := r.pair(transport.KeepAlive{})
		time.Sleep(time.Hour)
		r.cut(true)
		r.write(client, sendBuffer)
		require.NoError(r, client.Close())
		time.AfterFunc(2*time.Minute, func() { r.cut(false) })
		r.requireRest(server, sendBuffer, nil, 2*time.Minute)

		require.NoError(r, server.Close())
		require.Empty(r, r.client.Host.sockets)
		require.Empty(r, r.client.Host.bindings)
		require.Empty(r, r.server.Host.sockets)
	})
}

func TestGivingUp(t *testing.T) {
	onRig(t, func(r rig) {
		idle, _ := r.pair(transport.KeepAlive{})
		busy, _ := r.pair(transport.KeepAlive{})
		unwatched, _ := r.pair(transport.KeepAlive{Off: true})
		watchful, _ := r.pair(transport.KeepAlive{Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 4})
		r.cut(true)
		r.write(busy, 1)
		r.requireRest(watchful, 0, syscall.ETIMEDOUT, 30*time.Second)
		r.requireRest(idle, 0, syscall.ETIMEDOUT, (150-30)*time.Second)
		r.requireRest(busy, 0, syscall.ETIMEDOUT, (925-150)*time.Second)
		require.NoError(r, unwatched.SetDeadline(time.Now().Add(time.Hour)))
		r.requireRest(unwatched, 0, os.ErrDeadlineExceeded, time.Hour)

		r.cut(false)
		require.NoError(r, unwatched.SetDeadline(time.Time{}))
		r.write(unwatched, 1)
		r.requireRest(unwatched, 0, syscall.ECONNRESET, 0)
	})
}

func TestStalledReaderBoundsTheWriterAndIsWaitedFor(t *testing.T) {
	onRig(t, func(r rig) {
		client, _ := r.pair(transport.KeepAlive{})
		require.NoError(r, client.SetDeadline(time.Now().Add(time.Hour)))
		n, err := client.Write(make([]byte, 2*sendBuffer))
		require.ErrorIs(r, err, os.ErrDeadlineExceeded)
		require.Equal(r, sendBuffer+receiveBuffer, n)
	})
}

func TestKilledHostSendsOnUntilItIsWrittenTo(t *testing.T) {
	onRig(t, func(r rig) {
		quietClient, quiet := r.pair(transport.KeepAlive{})
		talkativeClient, talkative := r.pair(transport.KeepAlive{})
		unreadClient, unread := r.pair(transport.KeepAlive{})
		for _, client := range []net.Conn{quietClient, talkativeClient, unreadClient} {
			r.write(client, sendBuffer)
		}
		r.write(unread, 1)
		r.client.Host.Kill(func() {})
		r.write(talkative, 1)

		r.requireRest(quiet, sendBuffer, nil, 0)
		r.requireRest(talkative, receiveBuffer, syscall.ECONNRESET, 0)
		r.requireRest(unread, receiveBuffer, syscall.ECONNRESET, 0)
	})
}

func TestFullBacklogMakesADialWait(t *testing.T) {
	onRig(t, func(r rig) {
		var err error
		queued := make([]net.Conn, maxBacklog)
		for i := range queued {
			queued[i], err = r.dial(transport.TCPDialOptions{KeepAlive: transport.KeepAlive{Off: true}})
			require.NoError(r, err)
		}
		time.AfterFunc(2*time.Second, func() { _, _ = r.listener.Accept() })
		begun := time.Now()
		_, err = r.dial(transport.TCPDialOptions{})
		require.NoError(r, err)
		require.Equal(r, 3*time.Second, time.Since(begun))
		for _, conn := range queued {
			require.NoError(r, conn.Close())
		}
	})
}

func TestBoundAndPeek(t *testing.T) {
	onRig(t, func(r rig) {
		unwanted := errors.New("unwanted")
		_, err := r.dial(transport.TCPDialOptions{Bound: func(uint16) error { return unwanted }})
		require.ErrorIs(r, err, unwanted)
		require.Empty(r, r.client.Host.bindings)

		var port uint16
		client, err := r.dial(transport.TCPDialOptions{Bound: func(p uint16) error {
			require.Empty(r, r.server.Host.sockets)
			port = p
			return nil
		}})
		require.NoError(r, err)
		server, err := r.listener.Accept()
		require.NoError(r, err)
		require.EqualValues(r, port, server.RemoteAddr().(*net.TCPAddr).Port)

		time.AfterFunc(time.Second, func() { _, _ = client.Write([]byte("abc")); _ = client.Close() })
		p := make([]byte, 2)
		n, err := r.server.Host.Peek(server, p)
		require.NoError(r, err)
		require.Equal(r, "ab", string(p[:n]))
		r.requireRest(server, 3, nil, 0)
		_, err = r.server.Host.Peek(server, p)
		require.Same(r, io.EOF, err)
	})
}

func TestDialThatGivesUpLeavesNothing(t *testing.T) {
	onRig(t, func(r rig) {
		r.SetDelay(r.client, r.server, time.Second)
		ctx, cancel := context.WithTimeout(r.Context(), time.Millisecond)
		defer cancel()
		_, err := r.client.Host.Dial(ctx, "tcp", serverAddress, transport.TCPDialOptions{})
		require.ErrorIs(r, err, context.DeadlineExceeded)
		time.Sleep(time.Minute)
		defer r.server.Host.lock()()
		require.Empty(r, r.server.Host.sockets)
		require.Empty(r, r.listener.(*listener).backlog)
	})
}

func TestReservedPortRefusesAndIsTaken(t *testing.T) {
	onRig(t, func(r rig) {
		require.NoError(r, r.listener.Close())
		release, _, err := r.server.Host.Reserve(netip.MustParseAddrPort(serverAddress), false)
		require.NoError(r, err)
		_, err = r.dial(transport.TCPDialOptions{})
		require.ErrorIs(r, err, syscall.ECONNREFUSED)
		_, err = r.server.Host.Listen(r.Context(), "tcp", ":80", transport.TCPListenOptions{})
		require.ErrorIs(r, err, syscall.EADDRINUSE)
		_, err = r.server.Host.Listen(r.Context(), "tcp6", ":80", transport.TCPListenOptions{})
		require.NoError(r, err)
		release()
		_, err = r.server.Host.Listen(r.Context(), "tcp4", ":80", transport.TCPListenOptions{})
		require.NoError(r, err)
	})
}

func TestCutFromAByte(t *testing.T) {
	onRig(t, func(r rig) {
		client, server := r.pair(transport.KeepAlive{})
		reached, restore := r.client.Host.CutFromByte(r.server.Address, 16)
		r.write(client, 10)
		r.write(client, 10)
		<-reached
		require.NoError(r, server.SetDeadline(time.Now().Add(time.Second)))
		r.requireRest(server, 15, os.ErrDeadlineExceeded, time.Second)
		restore()
		require.NoError(r, server.SetDeadline(time.Now().Add(time.Second)))
		r.requireRest(server, 5, os.ErrDeadlineExceeded, time.Second)
	})
}

func TestFirewallTellsOnlyWhomItResets(t *testing.T) {
	onRig(t, func(r rig) {
		client, server := r.pair(transport.KeepAlive{})
		flow := r.client.Host.Flows()[0]
		flow.Drop()
		r.write(client, 1)
		flow.Reset()
		r.requireRest(client, 0, syscall.ECONNRESET, 0)
		r.requireRest(server, 0, syscall.ETIMEDOUT, 150*time.Second)
	})
}

func TestStoppedProcessReadsNothing(t *testing.T) {
	onRig(t, func(r rig) {
		client, server := r.pair(transport.KeepAlive{})
		time.AfterFunc(time.Hour, r.server.Host.Stop())
		r.write(client, 1)
		require.NoError(r, client.Close())
		r.requireRest(server, 1, nil, time.Hour)
	})
}
