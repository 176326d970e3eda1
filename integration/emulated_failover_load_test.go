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
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/rconn"
)

// A load is traffic both ways on several connections, of which every byte is checked.
type load struct {
	t *testing.T
	// rest is the longest time between a flow's writes.
	rest  time.Duration
	ends  []net.Conn
	stop  atomic.Bool
	flows sync.WaitGroup

	mu      sync.Mutex
	longest time.Duration // that a reader has waited for bytes that were being written
}

func (d *load) add(client, server halfCloser) {
	require.NoError(d.t, errors.Join(client.SetDeadline(time.Time{}), server.SetDeadline(time.Time{})))
	d.flow(client, server, byte(len(d.ends)))
	d.flow(server, client, byte(len(d.ends)+1))
	d.ends = append(d.ends, client, server)
}

// A timedWrite is where one ends in its flow, and when it began.
type timedWrite struct {
	end   int
	begun time.Time
}

func (d *load) flow(from, to halfCloser, seed byte) {
	var (
		sent   int // mu guards these
		unread []timedWrite
	)
	d.flows.Go(func() {
		source, random := rand.NewChaCha8([32]byte{seed}), rand.New(rand.NewPCG(uint64(seed), 0))
		for buffer := make([]byte, 32<<10); !d.stop.Load(); time.Sleep(time.Duration(random.Int64N(int64(d.rest)))) {
			piece := buffer[:1+random.IntN(1<<random.IntN(16))]
			_, _ = source.Read(piece)
			d.mu.Lock()
			sent += len(piece)
			unread = append(unread, timedWrite{sent, time.Now()})
			d.mu.Unlock()
			if _, err := from.Write(piece); err != nil {
				d.t.Error(err)
				return
			}
		}
		assert.NoError(d.t, from.CloseWrite())
	})
	d.flows.Go(func() {
		source, got, want := rand.NewChaCha8([32]byte{seed}), make([]byte, 32<<10), make([]byte, 32<<10)
		for received := 0; ; {
			begun := time.Now()
			n, err := to.Read(got)
			d.mu.Lock()
			if len(unread) > 0 {
				d.longest = max(d.longest, min(time.Since(begun), time.Since(unread[0].begun)))
			}
			for received += n; len(unread) > 0 && unread[0].end <= received; {
				unread = unread[1:]
			}
			missing := sent - received
			d.mu.Unlock()
			_, _ = source.Read(want[:n])
			if errors.Is(err, io.EOF) {
				assert.Zero(d.t, missing)
				return
			}
			if right := bytes.Equal(want[:n], got[:n]); err != nil || !right {
				d.t.Errorf("%v has read up to %d: right bytes %t, error %v", to.LocalAddr(), received, right, err)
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
			return fmt.Errorf("%v is on %s, with the cause %q", end.LocalAddr(), got.Transport, got.Fallback)
		}
	}
	return nil
}
