//go:build linux

package integration

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/integration/internal/remote"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// An echoFlow is traffic in flight: this end writes a seeded stream, and an agent
// echoes it. Each end must read an exact prefix of what was written.
type echoFlow struct {
	name      string
	transport rconn.Transport
	conn      halfCloser
	farEnd    *remote.Conn
	seed      [32]byte
	cancel    func()
	cancelled chan struct{}

	idle            atomic.Bool
	written, echoed atomic.Int64
	writing         func() error
	near, far       func() ending
}

// An ending is how the reading of one end of a flow ended.
type ending struct {
	remote.Result
	err error
	at  time.Time
}

var (
	flowSeeds    atomic.Int64
	errCorrupted = errors.New("the bytes are not those that were written")
)

func flowOver(t *testing.T, near, far net.Conn) *echoFlow {
	f := &echoFlow{transport: transportOf(near), conn: near.(halfCloser), farEnd: far.(*remote.Conn), cancelled: make(chan struct{})}
	f.name, f.cancel = string(f.transport), sync.OnceFunc(func() { close(f.cancelled) })
	t.Cleanup(f.cancel)
	copy(f.seed[:], fmt.Sprint(flowSeeds.Add(1)))

	// A flow may last for long, so it is each wait for it that has a limit.
	require.NoError(t, errors.Join(near.SetDeadline(time.Time{}), far.SetDeadline(time.Time{})))
	f.writing = inBackground(f.write)
	f.near = endingOf(f.read)
	f.far = endingOf(f.farEnd.Echo)
	return f
}

func endingOf(read func() (remote.Result, error)) func() ending {
	ended := make(chan ending, 1)
	go func() {
		result, err := read()
		ended <- ending{result, err, time.Now()}
	}()
	return sync.OnceValue(func() ending {
		select {
		case end := <-ended:
			return end
		case <-time.After(patience):
			return ending{err: os.ErrDeadlineExceeded, at: time.Now()}
		}
	})
}

// write mixes inline and large writes. It pauses, since a guest's one core
// carries dozens of flows.
func (f *echoFlow) write() error {
	stream, sizes := rand.NewChaCha8(f.seed), []int{1, 200, 9_000, 64, 3_000, 40_000, 17, 700}
	pace := time.NewTicker(100 * time.Millisecond)
	defer pace.Stop()
	for round := 0; ; round++ {
		if !f.idle.Load() {
			block := make([]byte, sizes[round%len(sizes)])
			_, _ = stream.Read(block)
			n, err := f.conn.Write(block)
			if f.written.Add(int64(n)); err != nil {
				return err
			}
		}
		select {
		case <-f.cancelled:
			return nil
		case <-pace.C:
		}
	}
}

func (f *echoFlow) read() (remote.Result, error) {
	stream, got, want := rand.NewChaCha8(f.seed), make([]byte, 32<<10), make([]byte, 32<<10)
	for {
		n, err := f.conn.Read(got)
		if _, _ = stream.Read(want[:n]); !bytes.Equal(got[:n], want[:n]) {
			return remote.Result{}, errCorrupted
		}
		if f.echoed.Add(int64(n)); err != nil {
			f.cancel()
			return remote.Result{}, err
		}
	}
}

// carries waits until that many more bytes have come back, or the flow has ended.
func (f *echoFlow) carries(t *testing.T, size int64) bool {
	t.Helper()
	goal := f.written.Load() + size
	eventually(t, func() error {
		if f.echoed.Load() < goal && !f.isCancelled() {
			return fmt.Errorf("%s is stuck at %d of %d bytes", f.name, f.echoed.Load(), goal)
		}
		return nil
	})
	return f.echoed.Load() >= goal
}

func (f *echoFlow) isCancelled() bool {
	select {
	case <-f.cancelled:
		return true
	default:
		return false
	}
}

// rest leaves the connection with nothing in flight.
func (f *echoFlow) rest(t *testing.T) *echoFlow {
	f.name += ", idle"
	f.idle.Store(true)
	time.Sleep(time.Second)
	require.True(t, f.carries(t, 0))
	return f
}

// oneRound is about one write of each size.
const oneRound = 50_000

// survives reports whether the flow still works, in which case it must end in
// good order. If not, it must have broken as a connection may.
func (f *echoFlow) survives(t *testing.T) bool {
	t.Helper()
	f.idle.Store(false)
	if !f.carries(t, oneRound) {
		f.requireBroken(t, f.near())
		_ = f.conn.Close()
		f.requireFarPrefix(t)
		f.requireBroken(t, f.far())
		return false
	}
	f.cancel()
	require.NoError(t, f.writing(), f.name)
	require.NoError(t, f.conn.CloseWrite(), f.name)
	require.Same(t, io.EOF, f.near().err, f.name)
	require.Same(t, io.EOF, f.far().err, f.name)
	require.Equal(t, f.written.Load(), f.echoed.Load(), f.name)
	f.requireFarPrefix(t)
	require.NoError(t, f.conn.Close(), f.name)
	return true
}

func (f *echoFlow) requireFarPrefix(t *testing.T) {
	t.Helper()
	far, sum := f.far(), crc32.NewIEEE()
	_, _ = io.CopyN(sum, rand.NewChaCha8(f.seed), int64(far.Count))
	require.Equal(t, sum.Sum32(), far.Checksum, "%s: the far end read other bytes", f.name)
}

// requireBroken allows neither EOF nor the deadline that ends a hang.
func (f *echoFlow) requireBroken(t *testing.T, end ending) {
	t.Helper()
	var failure *net.OpError
	require.ErrorAs(t, end.err, &failure, f.name)
	for _, wrong := range []error{io.EOF, net.ErrClosed, os.ErrDeadlineExceeded} {
		require.NotErrorIs(t, end.err, wrong, f.name)
	}
}

// notices checks that one end broke within a limit, and logs how soon.
func (f *echoFlow) notices(t *testing.T, which string, end ending, since time.Time, limit time.Duration) {
	t.Helper()
	f.requireBroken(t, end)
	took := end.at.Sub(since).Round(100 * time.Millisecond)
	t.Logf("%s: the %s end knew after %v: %v", f.name, which, took, errors.Unwrap(end.err))
	assert.LessOrEqual(t, took, limit, f.name)
}

// ours are the transports that this library implements.
var ours = []rconn.Transport{rconn.RDMA, rconn.QUIC}

// startFlow returns once bytes have gone both ways.
func startFlow(t *testing.T, l net.Listener, transport rconn.Transport) *echoFlow {
	return startFlowTo(t, l, l.Addr().String(), only(transport))
}

func startFlowTo(t *testing.T, l net.Listener, address string, config rconn.Config) *echoFlow {
	t.Helper()
	n := libraryNetwork("", config.Transports[0], config)
	f := flowOver(t, n.connect(t, address), n.accept(t, l))
	if !f.carries(t, 1) {
		require.NoError(t, f.near().err, f.name)
	}
	return f
}

func startFlows(t *testing.T, l net.Listener) (flows []*echoFlow) {
	for _, transport := range ours {
		flows = append(flows, startFlow(t, l, transport))
	}
	return flows
}

func requireSurvival(t *testing.T, flows ...*echoFlow) {
	t.Helper()
	for _, f := range flows {
		if !f.survives(t) {
			require.Failf(t, "a flow broke", "%s: near: %v; far: %v", f.name, f.near().err, f.far().err)
		}
	}
}
