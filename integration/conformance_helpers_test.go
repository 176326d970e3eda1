package integration

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// requireOpError checks the shape of an error, on which net/http depends.
func requireOpError(t testing.TB, err error, op string, cause error) *net.OpError {
	t.Helper()
	require.ErrorIs(t, err, cause)
	var opError *net.OpError
	require.ErrorAs(t, err, &opError)
	require.Same(t, err, opError, "it must not be wrapped")
	require.Equal(t, op, opError.Op)
	return opError
}

func write(t testing.TB, conn net.Conn, data []byte) {
	t.Helper()
	_, err := conn.Write(data)
	require.NoError(t, err)
}

func requireRead(t testing.TB, conn net.Conn, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(conn, got)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "%d bytes arrived changed", len(want))
}

func requireEOF(t testing.TB, conn net.Conn) {
	t.Helper()
	for range 2 {
		n, err := conn.Read(make([]byte, 1))
		require.Same(t, io.EOF, err)
		require.Zero(t, n)
	}
}

func readError(conn net.Conn) error {
	_, err := conn.Read(make([]byte, 1))
	return err
}

// writeError writes until that fails.
func writeError(conn net.Conn) (err error) {
	for block := make([]byte, 64<<10); err == nil; {
		_, err = conn.Write(block)
	}
	return err
}

// writeUntilTimeout writes tooMuch to a peer that is not reading, and returns how
// much was taken.
func writeUntilTimeout(t testing.TB, conn net.Conn) int {
	t.Helper()
	require.NoError(t, conn.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
	taken, err := conn.Write(tooMuch())
	_ = requireOpError(t, err, "write", os.ErrDeadlineExceeded)
	require.NoError(t, conn.SetWriteDeadline(time.Now().Add(patience)))
	return taken
}

// tooMuch is more than any transport buffers. It must not be changed.
var tooMuch = sync.OnceValue(func() []byte { return bytes.Repeat(noise(1<<20+1), 32) })

// await receives from a channel, or fails the test.
func await[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-bounded(t).Done():
		require.Fail(t, "nothing came")
	}
	return value
}

// onceBlocked is inBackground, but gives the call time to block. On a machine
// that is too busy for that, a test is weaker but still right.
func onceBlocked(call func() error) (wait func() error) {
	wait = inBackground(call)
	time.Sleep(20 * time.Millisecond)
	return wait
}
