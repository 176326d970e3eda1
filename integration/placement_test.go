package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/rconn"
	"github.com/rdmaconn/rdmaconn/rconntest"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func (n network) requirePlacement(t *testing.T) {
	client, server := n.pair(t)
	writer, owner := client.(*rconn.Conn), server.(*rconn.Conn)
	const base = 1 << 33
	for _, size := range []int{1, 100, 5000, 1<<20 + 1} {
		m, err := owner.Map(base, size+2)
		require.NoError(t, err)
		require.EqualValues(t, base, m.Offset())
		write(t, server, []byte("mapped"))
		requireRead(t, client, []byte("mapped"))

		_, err = writer.WriteAt(noise(size+2), base+1)
		require.ErrorIs(t, err, rconn.ErrNotMapped)
		_, err = writer.WriteAt(noise(size), base+1)
		require.NoError(t, err)
		write(t, client, []byte("placed"))
		requireRead(t, server, []byte("placed"))
		kept, want := m.Bytes(), append(append([]byte{0}, noise(size)...), 0)
		require.True(t, bytes.Equal(want, kept))

		// The unmap meets a writer who does not pause.
		writing := inBackground(func() (err error) {
			for err == nil {
				_, err = writer.WriteAt(want, base)
				runtime.Gosched()
			}
			return err
		})
		require.NoError(t, m.Unmap())
		require.ErrorIs(t, writing(), rconn.ErrNotMapped)
		require.True(t, bytes.Equal(want, kept))
	}
	requireHashedTransfer(t, client, server, 100_000)
}

func TestEmulatedPlacement(t *testing.T) {
	onEachPair(t, func(t *testing.T, b twoHosts) { b.requirePlacement(t) })
}

func TestEmulatedMappingIsPinnedUntilItIsUnmapped(t *testing.T) {
	b := newTwoHosts(t, rconntest.MLX5, rconntest.MLX5)
	client, _ := b.pair(t)
	conn, pinned := client.(*rconn.Conn), func() uint64 { return kernelOf(b.client).Usage().PinnedBytes }
	_, err := conn.Map(0, 9<<20)
	require.ErrorIs(t, err, verbs.ErrMemlock)

	m, err := conn.Map(0, 5<<20)
	require.NoError(t, err)
	before := pinned()
	require.NoError(t, m.Unmap())
	require.GreaterOrEqual(t, before-pinned(), uint64(5<<20))
}

func TestSharedMemoryHasNoPlacement(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("shm needs Linux")
	}
	client, server := sharedMemory.pair(t)
	_, err := server.(*rconn.Conn).Map(0, 10)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = client.(*rconn.Conn).WriteAt(noise(1), 0)
	require.ErrorIs(t, err, rconn.ErrNotMapped)
}

func TestKernelPlacement(t *testing.T) {
	needKernel(t)
	defaultRoCE.requirePlacement(t)
}

// playRiostream is the Go counterpart of riostream -T v, with bursts of one. The
// last byte of a buffer counts the turns, and the rest count the bytes.
func (w workload) playRiostream(t *testing.T, conn *rconn.Conn, isClient bool) {
	m, err := conn.Map(0, w.size)
	require.NoError(t, err)
	last := w.size - 1
	m.Bytes()[last] = 0xff
	turn := func(number int) []byte {
		data := make([]byte, w.size)
		for i := range data {
			data[i] = byte(number/2*last + i)
		}
		data[last] = byte(number)
		return data
	}
	hello := make([]byte, 16)
	if isClient {
		write(t, conn, hello)
	}
	_, err = io.ReadFull(conn, hello)
	require.NoError(t, err)
	if !isClient {
		write(t, conn, hello)
	}
	for number := range 2 * w.iterations {
		if want := turn(number); number%2 == 0 == isClient {
			// riostream checks the buffer as soon as its last byte changes, but one write's
			// bytes land in any order: Soft-RoCE's memcpy often runs backwards.
			require.NoError(t, failureOf(conn.WriteAt(want[:last], 0)))
			require.NoError(t, failureOf(conn.WriteAt(want[last:], int64(last))))
		} else {
			eventually(t, func() error {
				if !bytes.Equal(want, m.Bytes()) {
					return fmt.Errorf("turn %d has not been placed", number)
				}
				return nil
			})
		}
	}
	require.NoError(t, m.Unmap())
}

// awaitAccept returns when a riostream server sleeps in raccept. It listens before it
// sets RDMA_IOMAPSIZE, so a connection that came sooner could map nothing.
func awaitAccept(t *testing.T, riostream *process) {
	require.Contains(t, riostream.line(), "xfers", "the heading follows rlisten")
	eventually(t, func() error {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", riostream.cmd.Process.Pid))
		if err == nil && !bytes.Contains(status, []byte("(sleeping)")) {
			return errors.New("riostream does not wait for a connection")
		}
		return err
	})
}

func TestKernelRiostream(t *testing.T) {
	needKernel(t)
	for _, w := range []workload{{size: 64, iterations: 10}, {size: 300_001, iterations: 2}} {
		start := func(t *testing.T, args ...string) *process {
			args = append([]string{"-oL", "riostream"}, args...)
			return startProgram(t, "stdbuf", append(args, "-T", "b", "-T", "v", "-S", strconv.Itoa(w.size), "-C", "1", "-I", strconv.Itoa(w.iterations))...)
		}
		t.Run(fmt.Sprint("C dials, ", w.size), func(t *testing.T) {
			l := softRoCE.listener(t)
			riostream := start(t, "-s", softRoCE.host, "-p", portOf(l.Addr()))
			conn := softRoCE.accept(t, l)
			riostream.requireRDMACore()
			w.playRiostream(t, conn.(*rconn.Conn), false)
			requireEOF(t, conn)
			requireVerified(t, riostream)
		})
		t.Run(fmt.Sprint("Go dials, ", w.size), func(t *testing.T) {
			port := strconv.Itoa(7000 + int(lastPort.Add(1)))
			riostream := start(t, "-b", softRoCE.host, "-p", port)
			awaitAccept(t, riostream)
			riostream.requireRDMACore()
			conn := softRoCE.connect(t, net.JoinHostPort(softRoCE.host, port))
			w.playRiostream(t, conn.(*rconn.Conn), true)
			requireEOF(t, conn)
			requireVerified(t, riostream)
		})
	}
}
