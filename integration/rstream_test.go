package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/rconn"
)

// A workload is what rstream does on one connection: after 16 bytes each way, a
// burst from the client and a burst back, so many times.
type workload struct {
	size, burst, iterations int
}

func (w workload) String() string { return fmt.Sprintf("%dx%dx%dB", w.iterations, w.burst, w.size) }

// rstream starts the C program, in its blocking mode.
func (w workload) rstream(t testing.TB, args ...string) *process {
	return startProgram(t, "rstream", append(args, "-T", "b",
		"-S", strconv.Itoa(w.size), "-C", strconv.Itoa(w.burst), "-I", strconv.Itoa(w.iterations))...)
}

var lastPort atomic.Int32

// rstreamServer returns once it is listening.
func (w workload) rstreamServer(t testing.TB, host string, args ...string) (server *process, port string) {
	port = strconv.Itoa(7000 + int(lastPort.Add(1)))
	server = w.rstream(t, append(args, "-b", host, "-p", port)...)
	awaitListener(t, port)
	server.requireRDMACore()
	return server, port
}

func awaitListener(t testing.TB, port string) {
	eventually(t, func() error {
		for line := range strings.Lines(run(t, "rdma resource show cm_id")) {
			if strings.Contains(line, "LISTEN") && strings.Contains(line, ":"+port+" ") {
				return nil
			}
		}
		return errors.New("nobody listens on port " + port)
	})
}

// A player is the Go counterpart of rstream.
type player struct {
	conn net.Conn
	// With verify, each direction carries a running count of its bytes.
	verify         bool
	sent, received int
	buffer, counts []byte
}

// play returns how long the bursts took.
func (w workload) play(conn net.Conn, isClient, verify bool) (time.Duration, error) {
	const syncSize = 16
	p := &player{conn: conn, verify: verify, buffer: make([]byte, max(w.size, syncSize))}
	p.counts = make([]byte, len(p.buffer)+256)
	for i := range p.counts {
		p.counts[i] = byte(i)
	}
	turns := []func(size int) error{p.receive, p.send}
	if isClient {
		turns = []func(size int) error{p.send, p.receive}
	}
	if err := errors.Join(turns[0](syncSize), turns[1](syncSize)); err != nil {
		return 0, err
	}
	start := time.Now()
	for range w.iterations {
		for _, turn := range turns {
			if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
				return 0, err
			}
			for range w.burst {
				if err := turn(w.size); err != nil {
					return 0, err
				}
			}
		}
	}
	return time.Since(start), nil
}

func (p *player) send(size int) error {
	_, err := p.conn.Write(p.counts[p.sent%256:][:size])
	p.sent += size
	return err
}

func (p *player) receive(size int) error {
	if _, err := io.ReadFull(p.conn, p.buffer[:size]); err != nil {
		return err
	}
	if p.verify && !bytes.Equal(p.buffer[:size], p.counts[p.received%256:][:size]) {
		return fmt.Errorf("wrong bytes in the %d after the first %d", size, p.received)
	}
	p.received += size
	return nil
}

// requireVerified goes by rstream's output, because its exit status is unreliable.
func requireVerified(t *testing.T, rstream *process) {
	output := rstream.finish()
	require.NotContains(t, output+rstream.stderr.String(), "fail")
	require.Contains(t, output, "custom", "rstream did not report a finished run")
}

// requirePlayed shows where the bytes of a run that fails are, while both ends are still there.
func (w workload) requirePlayed(t *testing.T, conn net.Conn, isClient bool) {
	if _, err := w.play(conn, isClient, true); err != nil {
		state, _ := exec.CommandContext(bounded(t), "sh", "-c", "ss -tnim; rdma resource show qp; cat /proc/$(pidof rstream)/stack").CombinedOutput()
		t.Fatalf("%v\n%+v\n%s", err, rconn.MetricsOf(conn), state)
	}
}

func (n network) playWithRstream(t *testing.T, w workload) {
	t.Run("C dials", func(t *testing.T) {
		l := n.listener(t)
		rstream := w.rstream(t, "-T", "v", "-s", n.host, "-p", portOf(l.Addr()))
		conn := n.accept(t, l)
		rstream.requireRDMACore()
		w.requirePlayed(t, conn, false)
		requireEOF(t, conn)
		requireVerified(t, rstream)
	})
	t.Run("Go dials", func(t *testing.T) {
		rstream, port := w.rstreamServer(t, n.host, "-T", "v")
		conn := n.connect(t, net.JoinHostPort(n.host, port))
		w.requirePlayed(t, conn, true)
		require.NoError(t, conn.Close())
		requireVerified(t, rstream)
	})
}

func TestKernelRstream(t *testing.T) {
	needKernel(t)
	for _, w := range []workload{
		{size: 1, burst: 50, iterations: 20},
		{size: 255, burst: 3, iterations: 100},
		{size: 257, burst: 500, iterations: 2},
		{size: 65_537, burst: 3, iterations: 3},
		{size: 5<<20 + 1, burst: 1, iterations: 1},
	} {
		t.Run(w.String(), func(t *testing.T) { softRoCE.playWithRstream(t, w) })
	}
	t.Run("IPv6", func(t *testing.T) { softRoCEIPv6.playWithRstream(t, workload{size: 10_000, burst: 10, iterations: 3}) })
}

// Both directions send more messages than a 16-bit sequence number counts. The
// bursts are short, so that few of Go's writes are merged.
func TestKernelRstreamPastTheSequenceWrap(t *testing.T) {
	needKernel(t)
	w := workload{size: 1, burst: 8, iterations: 12_000}
	before := counters(t)
	softRoCE.playWithRstream(t, w)

	// C sends a message for each write, and the two ends far fewer grants than one in 16.
	const roles = 2
	fromC := w.burst * w.iterations
	fromGo := (counters(t).receives-before.receives)/roles - fromC - fromC/16
	require.Greater(t, fromGo, 1<<16)
}
