package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/rconn"
)

func init() {
	roles["last words"] = childSaysLastWords
	roles["read to the end"] = childReadsToTheEnd
}

// startChild starts a role that makes so many connections to the listener.
func (n network) startChild(t *testing.T, role string, l net.Listener, count int) *process {
	return startRole(t, role, n.childDials, l.Addr().String(), strconv.Itoa(count))
}

// dialAsChild takes the arguments that startChild gives.
func dialAsChild(args []string) ([]net.Conn, error) {
	dial := childDialers[args[0]]
	if dial == nil {
		dial = (&rconn.Dialer{Config: only(rconn.Transport(args[0]))}).DialContext
	}
	count, err := strconv.Atoi(args[2])
	conns := make([]net.Conn, count)
	for i := 0; i < count && err == nil; i++ {
		conns[i], err = dial(context.Background(), "tcp", args[1])
	}
	return conns, err
}

const lastWordsSize = 64 << 10

// leftOpen keeps the garbage collector from closing a connection that a child has done with.
var leftOpen []net.Conn

// childSaysLastWords closes its first connection, and leaves the second open.
// Each starts with its number.
func childSaysLastWords(args []string) error {
	conns, err := dialAsChild(args)
	if err != nil {
		return err
	}
	leftOpen = append(leftOpen, conns[1])
	for i, conn := range conns {
		_, failure := conn.Write(append([]byte{byte(i)}, noise(lastWordsSize)...))
		err = errors.Join(err, failure)
	}
	err = errors.Join(err, conns[0].Close())
	for _, conn := range conns {
		if conn, ok := conn.(drainable); ok {
			err = errors.Join(err, conn.Drain(context.Background()))
		}
	}
	return err
}

func (n network) watchful() network {
	if n.listenWatchfully != nil {
		n.listen = n.listenWatchfully
	}
	return n
}

func (n network) dataOutlivesItsSender(t *testing.T) {
	n = n.watchful()
	l := n.listener(t)
	n.startChild(t, "last words", l, 2).finish()
	for range 2 {
		conn, number := n.accept(t, l), make([]byte, 1)
		_, err := io.ReadFull(conn, number)
		require.NoError(t, err)
		requireRead(t, conn, noise(lastWordsSize))
		if number[0] == 0 {
			requireEOF(t, conn)
		} else {
			n.requireEndWithoutClose(t, readError(conn))
		}
	}
}

// On TCP the kernel closes for a process that is gone. Elsewhere nobody can say
// that the stream is whole.
func (n network) requireEndWithoutClose(t *testing.T, err error) {
	t.Helper()
	if n.transport == rconn.TCP {
		require.Same(t, io.EOF, err)
		return
	}
	cause := syscall.ECONNRESET
	if n.transport == rconn.QUIC { // the listening end hears only silence
		cause = syscall.ETIMEDOUT
	}
	assert.NotErrorIs(t, requireOpError(t, err, "read", cause), net.ErrClosed)
}

var farewell = []byte("farewell")

// childReadsToTheEnd expects the farewell on each connection, and then EOF.
func childReadsToTheEnd(args []string) error {
	conns, err := dialAsChild(args)
	if err != nil {
		return err
	}
	fmt.Println("connected")
	for _, conn := range conns {
		if heard, err := io.ReadAll(conn); err != nil || !bytes.Equal(heard, farewell) {
			return errors.Join(err, fmt.Errorf("read %q", heard))
		}
	}
	return nil
}

func (n network) connectChild(t *testing.T, count int) (*process, []net.Conn) {
	l := n.listener(t)
	child := n.startChild(t, "read to the end", l, count)
	conns := make([]net.Conn, count)
	for i := range conns {
		conns[i] = n.accept(t, l)
	}
	require.Equal(t, "connected", child.line())
	return child, conns
}

func (n network) peersDeathWakes(t *testing.T) {
	child, conns := n.watchful().connectChild(t, 1)
	reading := onceBlocked(func() error { return readError(conns[0]) })
	require.NoError(t, child.cmd.Process.Kill())
	n.requireEndWithoutClose(t, reading())
}

func (n network) closeAFewToAStoppedPeer(t *testing.T) { n.closeToAStoppedPeer(t, 3) }

func (n network) closeAThousandToAStoppedPeer(t *testing.T) {
	took := n.closeToAStoppedPeer(t, 1000)
	t.Log("closing took", took)
	assert.Less(t, took, time.Minute, "only the first Close may wait")
}

func (n network) closeToAStoppedPeer(t *testing.T, count int) (took time.Duration) {
	child, conns := n.connectChild(t, count)
	resume := child.stop()
	start := time.Now()
	for _, conn := range conns {
		renew(t, conn)
		write(t, conn, farewell)
		if err := inBackground(conn.Close)(); n.transport == rconn.QUIC { // only the peer's process can take them
			_ = requireOpError(t, err, "close", syscall.ETIMEDOUT)
		} else {
			require.NoError(t, err)
		}
	}
	took = time.Since(start)
	if n.transport == rconn.QUIC { // on RDMA the peer's device takes the bytes for it
		_ = requireOpError(t, drainBriefly(t, conns[0].(drainable)), "drain", context.DeadlineExceeded)
	}
	resume()
	child.finish()
	return took
}

func (n network) idleConnectionLasts(t *testing.T) {
	client, server := n.pair(t)
	time.Sleep(time.Minute) // longer than a vanished host takes to be noticed
	renew(t, client, server)
	write(t, client, []byte("still there?"))
	requireRead(t, server, []byte("still there?"))
	write(t, server, []byte("yes"))
	requireRead(t, client, []byte("yes"))
}

func (n network) vanishedHostIsNoticed(t *testing.T) {
	client, server := n.pair(t)
	defer n.cut()()
	for _, conn := range []net.Conn{client, server} {
		assert.NotErrorIs(t, requireOpError(t, readError(conn), "read", syscall.ETIMEDOUT), net.ErrClosed)
	}
}
