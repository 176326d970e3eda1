//go:build linux && (amd64 || arm64)

package ibverbs

import (
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A backoff spaces out the tries to open one device. A provider that fails may keep a
// descriptor (irdma) or a mapping (bnxt_re) for good, and each dial would try again.
type backoff struct {
	mu           sync.Mutex
	failure      error
	since, until time.Time
}

// backoffs has one for each uverbs.DeviceInfo. A device that comes back has another index.
var backoffs sync.Map

func backoffOf(device uverbs.DeviceInfo) *backoff {
	b, _ := backoffs.LoadOrStore(device, new(backoff))
	return b.(*backoff)
}

// try repeats a failure for as long again as the device has been failing, so a year has 26 tries.
func (b *backoff) try(open func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failure != nil && time.Now().Before(b.until) {
		return b.failure
	}
	err := open()
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		return err // not the provider's doing
	}
	now := time.Now()
	if b.failure == nil {
		b.since = now
	}
	b.failure, b.until = err, now.Add(max(now.Sub(b.since), time.Second))
	return err
}
