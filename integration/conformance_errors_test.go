package integration

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// requireSyscallError is as strict as the programs that match errors by type or by text.
func requireSyscallError(t *testing.T, err error, op string, errno syscall.Errno) {
	t.Helper()
	require.Equal(t, &os.SyscallError{Syscall: op, Err: errno}, requireOpError(t, err, op, errno).Err)
}

func (n network) resetIsASocketsError(t *testing.T) {
	client, server := n.pair(t)
	write(t, client, []byte("ab"))
	requireRead(t, server, []byte("a"))
	require.NoError(t, server.Close())

	requireSyscallError(t, readError(client), "read", syscall.ECONNRESET)
	requireSyscallError(t, writeError(client), "write", syscall.EPIPE)
}

func (n network) errorsNameTheNetwork(t *testing.T) {
	family := "tcp4"
	if netip.MustParseAddr(n.host).Is6() {
		family = "tcp6"
	}
	client, err := n.dial(bounded(t), family, n.listener(t).Addr().String())
	require.NoError(t, err)
	require.NoError(t, client.Close())

	assert.Equal(t, family, requireOpError(t, readError(client), "read", net.ErrClosed).Net)
	assert.EqualError(t, client.SetDeadline(time.Time{}), "set "+family+" "+client.LocalAddr().String()+": "+net.ErrClosed.Error())
}

func (n network) refusalIsASocketsError(t *testing.T) {
	l := n.listener(t)
	require.NoError(t, l.Close())
	_, err := n.dial(bounded(t), "tcp", l.Addr().String())
	refusal, _ := errors.AsType[*os.SyscallError](err)
	require.Equal(t, &os.SyscallError{Syscall: "connect", Err: syscall.ECONNREFUSED}, refusal, err)
	require.ErrorContains(t, err, "connection refused")

	expired, cancel := context.WithDeadline(t.Context(), time.Unix(1, 0))
	defer cancel()
	_, err = n.dial(expired, "tcp", l.Addr().String())
	assert.True(t, os.IsTimeout(err) && strings.HasSuffix(err.Error(), ": i/o timeout"), err)
}

// A goroutine that is blocked on a connection holds it, although nothing else does.
func (n network) droppedConnectionIsCollected(t *testing.T) {
	l := n.listener(t)
	heard := make(chan error, 1)
	func() {
		client, err := n.dial(bounded(t), "tcp", l.Addr().String())
		require.NoError(t, err)
		write(t, client, []byte("last words"))
		go func() { heard <- readError(client) }()
	}()
	server := n.accept(t, l)
	requireRead(t, server, []byte("last words"))
	runtime.GC()
	runtime.GC()
	write(t, server, []byte{0})
	require.NoError(t, await(t, heard))

	go func() { heard <- readError(server) }()
	for {
		select {
		case err := <-heard:
			require.Same(t, io.EOF, err)
			return
		case <-time.After(20 * time.Millisecond):
			runtime.GC()
		}
	}
}

func (n network) nameIsLookedUpOnce(t *testing.T) {
	const name = "server.test."
	var questions atomic.Int32
	resolver := resolverOf(name, []string{n.host})
	answer := resolver.Dial
	resolver.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		questions.Add(1)
		return answer(ctx, network, address)
	}
	n.dial = n.hooked(dialHooks{resolver: resolver})
	n.connect(t, net.JoinHostPort(name, portOf(n.listener(t).Addr())))
	assert.EqualValues(t, 2, questions.Load(), "one for each family")
}

// Under TLS the client's EOF is a record, which a carrier would take for unread data.
func (n network) answerOutlivesAnUnreadEOF(t *testing.T) {
	for _, early := range []bool{true, false} {
		client, server := n.pair(t)
		write(t, client, []byte("question"))
		requireRead(t, server, []byte("question"))
		if early {
			require.NoError(t, client.CloseWrite())
		}
		answer := tooMuch()[:writeUntilTimeout(t, server)]
		n.requireCloseOfAFullConnection(t, server.Close())
		if !early {
			require.NoError(t, client.CloseWrite())
		}
		requireRead(t, client, answer)
		requireEOF(t, client)
	}
}
