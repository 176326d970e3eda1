package emulator

import (
	"sync/atomic"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// An interceptor runs before each command, with no lock held.
type interceptor[Command uverbs.Command | uverbs.CMCommand] struct {
	before atomic.Pointer[func(Command) error]
}

func (i *interceptor[Command]) run(cmd Command) error {
	if before := i.before.Load(); before != nil && *before != nil {
		return (*before)(cmd)
	}
	return nil
}

// Intercept has before called ahead of each verbs command, on the caller's
// goroutine. It can block, as a card's firmware does, and the fabric goes on
// meanwhile. If it returns an error, the command fails with that. Nil ends this.
func (h *Host) Intercept(before func(uverbs.Command) error) { h.interceptor.before.Store(&before) }

// InterceptCM is Intercept for the commands of rdma_cm.
func (h *Host) InterceptCM(before func(uverbs.CMCommand) error) {
	h.cmInterceptor.before.Store(&before)
}

// TimeStores has report told how long the adapter took over each store to a register. It is called
// with the fabric's lock held.
func (h *Host) TimeStores(report func(time.Duration)) {
	h.fabric.mu.Lock()
	defer h.fabric.mu.Unlock()
	h.storeTimer = report
}
