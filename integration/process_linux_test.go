package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/integration/internal/testbed"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func init() {
	roles["unprivileged server"] = unprivilegedServer
	roles["client without memlock"] = clientWithoutMemlock
	roles["write and exit"] = writeAndExit
}

func dropRoot(memlockText string) error {
	const nobody = 65534
	memlock, err := strconv.ParseUint(memlockText, 10, 64)
	if err != nil {
		return err
	}
	return errors.Join(
		unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: memlock, Max: memlock}),
		syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody))
}

// unprivilegedServer echoes. It listens on a privileged port, takes one
// connection, and then drops root.
func unprivilegedServer(args []string) error {
	l, err := listener.Listen("tcp", testbed.IPv4+":80")
	if err != nil {
		return err
	}
	fmt.Println(l.Addr())
	for first := true; ; first = false {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		if first {
			if err := dropRoot(args[0]); err != nil {
				return err
			}
			_, denied := softRoCE.listen(context.Background(), "tcp", testbed.IPv4+":81")
			fmt.Println(errors.Is(denied, syscall.EACCES))
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}()
	}
}

func startUnprivilegedServer(t *testing.T, memlock int) (server *process, first net.Conn) {
	needKernel(t)
	server = startRole(t, "unprivileged server", strconv.Itoa(memlock))
	first = dedicatedRoCE.connect(t, server.line())
	require.Equal(t, "true", server.line(), "the server could still bind a privileged port")
	return server, first
}

func requireEcho(t *testing.T, conn net.Conn) {
	t.Helper()
	renew(t, conn)
	write(t, conn, noise(10_000))
	requireRead(t, conn, noise(10_000))
}

func TestKernelServerGoesOnAfterDroppingRoot(t *testing.T) {
	_, first := startUnprivilegedServer(t, 8<<20)
	for range 50 { // on many threads
		conn := dedicatedRoCE.connect(t, first.RemoteAddr().String())
		requireEcho(t, conn)
		require.NoError(t, conn.CloseWrite())
		requireEOF(t, conn)
	}
	requireEcho(t, first)
}

func TestKernelServerOutOfMemlockGoesOnAccepting(t *testing.T) {
	_, first := startUnprivilegedServer(t, 1<<20)
	address, ctx := first.RemoteAddr().String(), bounded(t)
	var refusal error
	for tries := 0; refusal == nil && tries < 100; tries++ {
		var conn net.Conn
		if conn, refusal = dedicatedRoCE.dial(ctx, "tcp", address); refusal == nil {
			closeAtEnd(t, conn)
		}
	}
	requireDialCause(t, fallback.PeerMemlock, refusal)
	requireEcho(t, defaultsOn("").connect(t, address))

	require.NoError(t, first.Close())
	eventually(t, func() error {
		conn, err := dedicatedRoCE.dial(ctx, "tcp", address)
		if err == nil {
			requireEcho(t, dedicatedRoCE.adopt(t, conn, nil))
		}
		return err
	})
}

func clientWithoutMemlock(args []string) error {
	if err := dropRoot(args[0]); err != nil {
		return err
	}
	conn, err := rconn.Dial("tcp", args[1])
	if err == nil {
		fmt.Println(rconn.TransportOf(conn), fallback.ReasonOf(conn).Cause)
	}
	return err
}

func TestKernelClientOutOfMemlockFallsBack(t *testing.T) {
	needKernel(t)
	l := defaultsOn(testbed.IPv4).listener(t)
	for _, limit := range []string{"0", "4096"} { // the kernel's errno differs
		assert.Equal(t, "tcp memlock\n", startRole(t, "client without memlock", limit, l.Addr().String()).finish())
	}
}

func TestKernelKilledPeerIsNotEOF(t *testing.T) {
	server, conn := startUnprivilegedServer(t, 8<<20)
	requireEcho(t, conn)
	blocked := inBackground(func() error { return readError(conn) })
	require.NoError(t, server.cmd.Process.Kill())
	_ = requireOpError(t, blocked(), "read", syscall.ECONNRESET)
}

// lastWords is more than a window, and less than a peer takes without reading.
const lastWords = 300_000

func writeAndExit(args []string) error {
	conn, err := softRoCE.dial(context.Background(), "tcp", args[0])
	if err != nil {
		return err
	}
	_, err = conn.Write(noise(lastWords))
	return errors.Join(err, conn.Close(), conn.(*rconn.Conn).Drain(context.Background()))
}

func TestKernelDataOutlivesItsSender(t *testing.T) {
	needKernel(t)
	l := softRoCE.listener(t)
	startRole(t, "write and exit", l.Addr().String()).finish()
	conn := softRoCE.accept(t, l)
	requireRead(t, conn, noise(lastWords))
	requireEOF(t, conn)
}
