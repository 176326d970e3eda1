//go:build unix

package integration

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func rawOf(t *testing.T, conn net.Conn) syscall.RawConn {
	raw, err := conn.(syscall.Conn).SyscallConn()
	require.NoError(t, err)
	return raw
}

// peek is what go-redis and the MySQL driver do before they use an idle connection.
func peek(raw syscall.RawConn) (seen string, err error) {
	failure := raw.Read(func(fd uintptr) bool {
		buffer := make([]byte, 1)
		n, _, errno := syscall.Recvfrom(int(fd), buffer, syscall.MSG_PEEK)
		if seen, err = string(buffer[:max(0, n)]), errno; n == 0 && err == nil {
			err = io.EOF
		}
		return true
	})
	return seen, errors.Join(failure, err)
}

func awaitPeek(t *testing.T, raw syscall.RawConn, want string, cause error) {
	eventually(t, func() error {
		if seen, err := peek(raw); seen != want || !errors.Is(err, cause) {
			return fmt.Errorf("the peek saw %q, and %w", seen, err)
		}
		return nil
	})
}

func (n network) peekSeesWhatASocketWould(t *testing.T) {
	client, server := n.pair(t)
	raw := rawOf(t, client)
	_, err := peek(raw)
	require.ErrorIs(t, err, syscall.EAGAIN)
	write(t, server, []byte("news"))
	awaitPeek(t, raw, "n", nil)
	requireRead(t, client, []byte("news"))
	_, err = peek(raw)
	require.ErrorIs(t, err, syscall.EAGAIN)

	require.NoError(t, client.SetReadDeadline(time.Unix(1, 0)))
	awaitPeek(t, raw, "", os.ErrDeadlineExceeded)
	renew(t, client)
	require.NoError(t, server.Close())
	awaitPeek(t, raw, "", io.EOF)
	requireEOF(t, client)
	require.NoError(t, client.Close())
	awaitPeek(t, raw, "", net.ErrClosed)
}

func (n network) rawIOLosesNothing(t *testing.T) {
	client, server := n.pair(t)
	raw, sent := rawOf(t, client), noise(40_000)
	var got []byte
	read := func(fd uintptr) (done bool) {
		buffer := make([]byte, 1000)
		count, err := syscall.Read(int(fd), buffer)
		got = append(got, buffer[:max(0, count)]...)
		return !errors.Is(err, syscall.EAGAIN)
	}
	reading := onceBlocked(func() error { return raw.Read(read) })
	write(t, server, sent)
	require.NoError(t, server.CloseWrite())
	require.NoError(t, reading())
	for len(got) < len(sent)/2 {
		require.NoError(t, raw.Read(read))
	}
	require.NoError(t, raw.Control(func(fd uintptr) {
		assert.NoError(t, syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_NODELAY, 1))
		read(fd)
	}))
	requireRead(t, client, sent[len(got):])
	require.Equal(t, sent[:len(got)], got)

	// What a write to a descriptor says that it has taken must arrive.
	var written []byte
	scribble := func(fd uintptr) bool {
		count, _ := syscall.Write(int(fd), []byte("raw"))
		written = append(written, "raw"[:max(0, count)]...)
		return true
	}
	assert.NoError(t, raw.Read(scribble))
	assert.NoError(t, raw.Control(func(fd uintptr) { scribble(fd) }))
	if err := raw.Write(scribble); !n.isSocket() {
		assert.ErrorIs(t, err, errors.ErrUnsupported)
	}
	require.NoError(t, client.CloseWrite())
	requireRead(t, server, written)
	requireEOF(t, server)
}

// Package net tries sendfile on any reader that has a descriptor.
func (n network) socketCopiesFromIt(t *testing.T) {
	client, server := n.pair(t)
	from, to := packageNet.pair(t)
	sent := noise(30_000)
	copying := onceBlocked(func() error {
		_, err := io.CopyN(from, client, int64(len(sent)))
		return err
	})
	write(t, server, sent)
	requireRead(t, to, sent)
	require.NoError(t, copying())
}
