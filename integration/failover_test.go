package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A load is traffic both ways on several connections, of which every byte is checked.
type load struct {
	t     *testing.T
	ends  []net.Conn
	stop  atomic.Bool
	flows sync.WaitGroup

	mu      sync.Mutex
	longest time.Duration // that a reader has waited
}

func (n network) startLoad(t *testing.T, l net.Listener, connections int) *load {
	d := &load{t: t}
	for i := range connections {
		client, server := n.connect(t, l.Addr().String()), n.accept(t, l)
		require.NoError(t, errors.Join(client.SetDeadline(time.Time{}), server.SetDeadline(time.Time{})))
		d.ends = append(d.ends, client, server)
		d.flow(client, server, byte(2*i))
		d.flow(server, client, byte(2*i+1))
	}
	return d
}

func (d *load) flow(from, to halfCloser, seed byte) {
	var sent atomic.Int64
	d.flows.Go(func() {
		source, random := rand.NewChaCha8([32]byte{seed}), rand.New(rand.NewPCG(uint64(seed), 0))
		for buffer := make([]byte, 32<<10); !d.stop.Load(); time.Sleep(time.Duration(random.Int64N(int64(200 * time.Millisecond)))) {
			piece := buffer[:1+random.IntN(1<<random.IntN(16))]
			_, _ = source.Read(piece)
			if !assert.NoError(d.t, failureOf(from.Write(piece))) {
				return
			}
			sent.Add(int64(len(piece)))
		}
		assert.NoError(d.t, from.CloseWrite())
	})
	d.flows.Go(func() {
		source, got, want := rand.NewChaCha8([32]byte{seed}), make([]byte, 32<<10), make([]byte, 32<<10)
		for received := 0; ; {
			begun := time.Now()
			n, err := to.Read(got)
			d.mu.Lock()
			d.longest = max(d.longest, time.Since(begun))
			d.mu.Unlock()
			_, _ = source.Read(want[:n])
			if received += n; errors.Is(err, io.EOF) {
				assert.EqualValues(d.t, sent.Load(), received)
				return
			}
			if !assert.NoError(d.t, err) || !assert.True(d.t, bytes.Equal(want[:n], got[:n]), "wrong bytes before %d", received) {
				return
			}
		}
	})
}

// finish returns the longest pause.
func (d *load) finish() time.Duration {
	d.stop.Store(true)
	d.flows.Wait()
	return d.longest
}

// on says why not all ends are on a transport, for a cause.
func (d *load) on(transport rconn.Transport, cause fallback.Cause) error {
	for _, end := range d.ends {
		if got := rconn.MetricsOf(end); got.Transport != transport || got.Fallback != cause {
			return fmt.Errorf("%v is on %s: %v", end.LocalAddr(), got.Transport, fallback.ReasonOf(end))
		}
	}
	return nil
}

func TestEmulatedOutageOfRDMA(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := hostsWithTCP(t, rconn.Config{}, rconn.RDMA)
		b.link().SetDelay(100 * time.Microsecond)
		d := b.startLoad(t, b.listener(t), 64)
		time.Sleep(time.Second)
		b.link().CutRDMA()
		time.Sleep(15 * time.Second)
		assert.NoError(t, d.on(rconn.TCP, fallback.PathFailed))
		b.link().Restore()
		time.Sleep(15 * time.Second)
		assert.NoError(t, d.on(rconn.RDMA, ""))
		assert.Less(t, d.finish(), time.Second)
	})
}
