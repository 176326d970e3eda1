package trunk

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
	"github.com/rdmaconn/rdmaconn/internal/poller"
)

// A trunk's bytes are copied under one lock, and so by one core at a time. This file gives new
// streams another trunk when that is becoming the limit. Open streams stay where they are.

const (
	// A trunk is busy for busySpan after it has carried loadSample bytes within busyTime. That is
	// 1 GB/s, a good part of what a core copies from cold memory.
	loadSample = 16 << 20
	busyTime   = 16 * time.Millisecond
	busySpan   = time.Second

	// spareLimit bounds the handshake of a further trunk, and spareRest follows one that has failed.
	spareLimit, spareRest = 5 * time.Second, time.Minute
)

// A load reads the clock once in each sample. Its times are ages of the trunk.
type load struct {
	bytes     int
	since     time.Duration
	busyUntil atomic.Int64
}

// carried counts data in either direction. It needs the lock.
func (t *Trunk) carried(bytes int) {
	if t.load.bytes += bytes; t.load.bytes >= loadSample {
		t.endSample()
	}
}

func (t *Trunk) endSample() {
	now := time.Since(t.made)
	if now-t.load.since <= busyTime {
		t.load.busyUntil.Store(int64(now + busySpan))
	}
	t.load.bytes, t.load.since = 0, now
}

func (t *Trunk) busy() bool {
	until := time.Duration(t.load.busyUntil.Load())
	return until != 0 && time.Since(t.made) < until
}

// byLoad puts the oldest trunk that is not busy first, so that a spare one falls idle when the load
// is over. Busy ones follow, those with the fewest streams first.
func byLoad(trunks []*Trunk) []*Trunk {
	if len(trunks) < 2 || !trunks[0].busy() {
		return trunks
	}
	rank := map[*Trunk]int{}
	for _, t := range trunks {
		if t.busy() {
			t.mu.Lock()
			rank[t] = 1 + t.count
			t.mu.Unlock()
		}
	}
	return slices.SortedStableFunc(slices.Values(trunks), func(a, b *Trunk) int { return cmp.Compare(rank[a], rank[b]) })
}

// wantsSpare needs the dialler's lock.
func (g *group) wantsSpare() bool {
	return len(g.trunks) > 0 && !slices.ContainsFunc(g.trunks, func(t *Trunk) bool { return !t.busy() }) &&
		len(g.trunks) < poller.Parallelism() && time.Now().After(g.nextSpare)
}

// addSpare returns at once. No dial waits for the new trunk, or fails with it.
func (d *Dialer[Key]) addSpare(key Key, r Request) {
	wanted := false
	d.change(key, func(g *group) {
		if wanted = g.wantsSpare(); wanted {
			g.nextSpare = time.Now().Add(spareRest)
		}
	})
	if !wanted {
		return
	}
	spare := Request{Options: r.Options, Connect: r.ConnectSpare}
	netns.Go(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), spareLimit)
		defer cancel()
		_, err := d.connect(ctx, key, spare)
		return err
	}, func(err error) {
		if err == nil {
			d.change(key, func(g *group) { g.nextSpare = time.Time{} })
		}
	})
}
