package integration

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/rconn"
)

func (n network) timeoutLosesNothing(t *testing.T) {
	client, server := n.pair(t)
	blocked := onceBlocked(func() error { return readError(server) })
	require.NoError(t, server.SetReadDeadline(time.Unix(1, 0)))
	require.ErrorIs(t, blocked(), os.ErrDeadlineExceeded)

	write(t, server, []byte("the other direction is unaffected"))
	write(t, client, []byte("kept"))
	require.ErrorIs(t, readError(server), os.ErrDeadlineExceeded)
	require.NoError(t, server.SetReadDeadline(time.Now().Add(patience)))
	requireRead(t, server, []byte("kept"))
}

func (n network) timeoutIsTemporary(t *testing.T) {
	client, _ := n.pair(t)
	require.NoError(t, client.SetDeadline(time.Now().Add(10*time.Millisecond)))
	for op, err := range map[string]error{"read": readError(client), "write": writeError(client)} {
		timeout := requireOpError(t, err, op, os.ErrDeadlineExceeded)
		assert.True(t, timeout.Timeout())
		assert.True(t, timeout.Temporary(), "TLS would take the timeout for fatal")
	}
}

// Every other case checks its errors' Op too.
func (n network) errorsAreOpErrors(t *testing.T) {
	client, _ := n.pair(t)
	require.NoError(t, client.Close())
	for op, err := range map[string]error{"read": readError(client), "write": writeError(client), "close": client.Close()} {
		failure := requireOpError(t, err, op, net.ErrClosed)
		assert.Equal(t, fmt.Sprintf("%s tcp %v->%v: %v", op, client.LocalAddr(), client.RemoteAddr(), net.ErrClosed), failure.Error())
	}
}

func (n network) timedOutWriteCountsExactly(t *testing.T) {
	client, server := n.pair(t)
	taken := writeUntilTimeout(t, client)
	sent := tooMuch()[:taken+100_000]
	resumed := inBackground(func() error {
		_, err := client.Write(sent[taken:])
		return errors.Join(err, client.CloseWrite())
	})
	requireRead(t, server, sent)
	requireEOF(t, server)
	require.NoError(t, resumed())
}

func (n network) writesDoNotInterleave(t *testing.T) {
	const writers, size = 4, 300_000
	client, server := n.pair(t)
	var writing sync.WaitGroup
	defer writing.Wait()
	for tag := range byte(writers) {
		writing.Go(func() {
			_, err := client.Write(bytes.Repeat([]byte{tag}, size))
			assert.NoError(t, err)
		})
	}
	block := make([]byte, size)
	for range writers {
		_, err := io.ReadFull(server, block)
		require.NoError(t, err)
		assert.Equal(t, size, bytes.Count(block, block[:1]))
	}
}

func (n network) emptyCalls(t *testing.T) {
	client, server := n.pair(t)
	count, err := server.Read(nil)
	require.NoError(t, err)
	require.Zero(t, count)

	write(t, client, nil)
	write(t, client, []byte("not EOF"))
	requireRead(t, server, []byte("not EOF"))
}

// takenUnread is how much can surely be written to a peer that is not reading.
func (n network) takenUnread() int {
	switch {
	case n.bare:
		return 320 << 10
	case n.transport == rconn.TCP:
		return 64 << 10
	case n.protected:
		return 500 << 10 // TLS has its share
	}
	return 512 << 10
}

func (n network) bothEndsWriteFirst(t *testing.T) {
	client, server := n.pair(t)
	data := noise(n.takenUnread())
	write(t, client, data)
	write(t, server, data)
	requireRead(t, client, data)
	requireRead(t, server, data)
}

func (n network) expiredDeadlineComesFirst(t *testing.T) {
	client, server := n.pair(t)
	write(t, server, []byte("ab"))
	requireRead(t, client, []byte("a"))

	require.NoError(t, client.SetWriteDeadline(time.Unix(1, 0)))
	taken, err := client.Write([]byte("there is room for this"))
	assert.True(t, requireOpError(t, err, "write", os.ErrDeadlineExceeded).Timeout())
	require.Zero(t, taken)

	require.NoError(t, client.SetReadDeadline(time.Unix(1, 0)))
	_ = requireOpError(t, readError(client), "read", os.ErrDeadlineExceeded)

	require.NoError(t, client.SetReadDeadline(time.Time{}))
	requireRead(t, client, []byte("b"))
	require.NoError(t, client.CloseWrite())
	requireEOF(t, server)
}

// A device writes and reads memory where the race detector does not see it.
func (n network) buffersAreTheCallersAgain(t *testing.T) {
	client, server := n.pair(t)
	abandoned := make([]byte, 64<<10)
	require.NoError(t, server.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
	_, err := server.Read(abandoned)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, server.SetReadDeadline(time.Now().Add(patience)))

	var sent []byte
	for _, size := range []int{10, 1000, 50_000} {
		buffer := noise(size)
		write(t, client, buffer)
		sent = append(sent, buffer...)
		clear(buffer)
	}
	requireRead(t, server, sent)
	assert.Equal(t, len(abandoned), bytes.Count(abandoned, []byte{0}))
}

func (n network) blockedWriteLetsReadGoOn(t *testing.T) {
	client, server := n.pair(t)
	writing := inBackground(func() error { _, err := client.Write(tooMuch()); return err })
	require.NoError(t, readError(server)) // that Write has begun, and cannot end

	write(t, server, []byte("heard"))
	requireRead(t, client, []byte("heard"))
	require.NoError(t, client.SetWriteDeadline(time.Unix(1, 0)))
	_ = requireOpError(t, writing(), "write", os.ErrDeadlineExceeded)
}

func (n network) readReturnsWhatHasArrived(t *testing.T) {
	client, server := n.pair(t)
	buffer := make([]byte, 1000)
	write(t, server, []byte("a"))
	count, err := client.Read(buffer)
	require.NoError(t, err)
	require.Equal(t, "a", string(buffer[:count]))
}

func (n network) netBuffers(t *testing.T) {
	client, server := n.pair(t)
	buffers := net.Buffers{noise(1), nil, noise(300), noise(50_000), {}, noise(2)}
	whole := slices.Concat(buffers...)
	count, err := buffers.WriteTo(client)
	require.NoError(t, err)
	assert.EqualValues(t, len(whole), count)
	assert.Empty(t, buffers)
	requireRead(t, server, whole)
}

// The HTTP sessions check what net/http makes of it.
func (n network) nothingPassesForTLS(t *testing.T) {
	client, server := n.pair(t)
	for _, conn := range []net.Conn{client, server} {
		assert.NotImplements(t, (*interface{ ConnectionState() tls.ConnectionState })(nil), conn)
	}
}

func (n network) mapKeys(t *testing.T) {
	l := n.listener(t)
	for _, key := range []io.Closer{l, n.connect(t, l.Addr().String()), n.accept(t, l)} {
		assert.Equal(t, reflect.Pointer, reflect.TypeOf(key).Kind(), "%T", key)
	}
}
