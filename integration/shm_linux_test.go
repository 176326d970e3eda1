package integration

import (
	"context"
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
	"golang.org/x/sys/unix"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/listener"
	"github.com/rdmaconn/rdmaconn/rconn"
)

func init() {
	roles["shm echo"] = echoOverSharedMemory
	roles["shm stranger"] = strangerDialsSharedMemory
}

var sharedOrTCP = rconn.Config{Transports: []rconn.Transport{rconn.SHM, rconn.TCP}}

func socketNameOf(address string) string { return "@rdmaconn/shm/" + address }

func echoOverSharedMemory(args []string) error {
	l, err := (*listener.Config)(&sharedOrTCP).Listen(context.Background(), "tcp", args[0])
	if err != nil {
		return err
	}
	fmt.Println(l.Addr())
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}()
	}
}

func TestSharedMemoryServerIsKilledAndRestarts(t *testing.T) {
	address := "127.0.0.1:0"
	for range 3 {
		server := startRole(t, "shm echo", address)
		address = server.line()
		// Without probes, only the socket can tell of the death.
		watchless := rconn.Config{Transports: []rconn.Transport{rconn.SHM}, KeepAlive: -1}
		conn := libraryNetwork("127.0.0.1", rconn.SHM, watchless).connect(t, address)
		requireEcho(t, conn)

		server.stop()
		writeUntilTimeout(t, conn)
		reading := inBackground(func() error { _, err := io.Copy(io.Discard, conn); return err })
		writing := inBackground(func() error { return writeError(conn) })
		require.NoError(t, server.cmd.Process.Kill())
		require.ErrorIs(t, reading(), syscall.ECONNRESET)
		if err := writing(); !errors.Is(err, syscall.EPIPE) { // which says that the reader was told first
			require.ErrorIs(t, err, syscall.ECONNRESET)
		}

		require.Error(t, server.cmd.Wait())
		_, err := sharedMemory.dial(bounded(t), "tcp", address)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
	}
}

func TestSharedMemoryServerStopsAndContinues(t *testing.T) {
	server := startRole(t, "shm echo", "127.0.0.1:0")
	address := server.line()
	watchful := rconn.Config{Transports: []rconn.Transport{rconn.SHM}, KeepAlive: time.Millisecond}
	conn := libraryNetwork("127.0.0.1", rconn.SHM, watchful).connect(t, address)
	requireEcho(t, conn)

	resume := server.stop()
	sent := tooMuch()[:writeUntilTimeout(t, conn)]
	late := libraryNetwork("127.0.0.1", rconn.TCP, sharedOrTCP).connect(t, address)
	require.ErrorIs(t, fallback.ReasonOf(late), syscall.ETIMEDOUT)

	resume()
	requireRead(t, conn, sent)
	requireEcho(t, conn)
	requireEcho(t, late)
}

func TestSharedMemoryServerIsShortOfAddressSpace(t *testing.T) {
	server := startRole(t, "shm echo", "127.0.0.1:0")
	address, pid := server.line(), server.cmd.Process.Pid
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	require.NoError(t, err)
	var pages uint64
	_, err = fmt.Sscan(string(statm), &pages)
	require.NoError(t, err)
	limit := pages*uint64(os.Getpagesize()) + 2<<30
	require.NoError(t, unix.Prlimit(pid, unix.RLIMIT_AS, &unix.Rlimit{Cur: limit, Max: limit}, nil))

	for range 1000 {
		requireEcho(t, sharedMemory.connect(t, address))
	}
}

func TestSharedMemorySilentClientsDelayNoDial(t *testing.T) {
	l := sharedMemory.listener(t)
	var latest net.Conn
	for range 2000 {
		eventually(t, func() (err error) { // the kernel's queue may be full
			latest, err = net.Dial("unixpacket", socketNameOf(l.Addr().String()))
			return err
		})
		closeAtEnd(t, latest)
	}
	sharedMemory.connect(t, l.Addr().String())
	sharedMemory.accept(t, l)
	require.NoError(t, latest.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
	require.ErrorIs(t, readError(latest), os.ErrDeadlineExceeded, "the dial has waited for them to be dropped")
}

func TestSharedMemoryNameTakenOnlyTurnsItOff(t *testing.T) {
	probe := packageNet.listener(t)
	address := probe.Addr().String()
	squatter, err := net.Listen("unixpacket", socketNameOf(address))
	require.NoError(t, err)
	defer squatter.Close()
	require.NoError(t, probe.Close())

	_, err = sharedMemory.listen(bounded(t), "tcp", address)
	reason, _ := errors.AsType[*fallback.Reason](err)
	require.NotNil(t, reason, err)
	assert.Equal(t, fallback.SHMNameTaken, reason.Cause)

	both := libraryNetwork("127.0.0.1", rconn.TCP, sharedOrTCP)
	l, err := both.listen(bounded(t), "tcp", address)
	require.NoError(t, err)
	defer l.Close()
	assert.Equal(t, fallback.SHMNameTaken, l.(*listener.Listener).Reason().Cause)
	assert.Equal(t, fallback.NoSHM, fallback.ReasonOf(both.connect(t, address)).Cause)
	both.accept(t, l)
}

func TestSharedMemoryIsUsedOnlyByName(t *testing.T) {
	l := tcpFallback.listener(t)
	conn := libraryNetwork("127.0.0.1", rconn.TCP, sharedOrTCP).connect(t, l.Addr().String())
	assert.Equal(t, fallback.NoSHM, fallback.ReasonOf(conn).Cause)
	require.ErrorIs(t, fallback.ReasonOf(conn), syscall.ECONNREFUSED)

	tcpFallback.connect(t, libraryNetwork("127.0.0.1", rconn.SHM, sharedOrTCP).listener(t).Addr().String())
}

// strangerDialsSharedMemory meets first its own check, and then the listener's.
func strangerDialsSharedMemory(args []string) error {
	if err := dropRoot("0"); err != nil {
		return err
	}
	conn, err := (&rconn.Dialer{Config: sharedOrTCP}).Dial("tcp", args[0])
	if err != nil {
		return err
	}
	fmt.Println(rconn.TransportOf(conn), errors.Is(fallback.ReasonOf(conn), os.ErrPermission))

	socket, err := net.Dial("unixpacket", socketNameOf(args[0]))
	if err != nil {
		return err
	}
	// One of the listener's own user would be told what is wrong with this.
	_, _ = socket.Write([]byte("no request"))
	answer, _ := io.ReadAll(socket)
	fmt.Printf("%q\n", answer)
	return nil
}

// Only in the guest are the tests sure to be root.
func TestKernelSharedMemoryRefusesOtherUsers(t *testing.T) {
	needKernel(t)
	l := libraryNetwork("127.0.0.1", rconn.SHM, sharedOrTCP).listener(t)
	assert.Equal(t, "tcp true\n\"\"\n", startRole(t, "shm stranger", l.Addr().String()).finish())
	tcpFallback.accept(t, l)
}
