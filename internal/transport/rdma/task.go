package rdma

import (
	"context"
	"fmt"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
)

// stuckLimit is beyond the self-test's own limit, which cannot end a command that
// is stuck in the kernel.
const stuckLimit = 20 * time.Second

var errStuck = fmt.Errorf("a command to the device has not returned in %v", stuckLimit)

// A task gives a device commands in the background. Nothing interrupts a command,
// which on a card can take a second, but whoever waits for a task can leave.
type task struct {
	started time.Time
	done    chan struct{}
	err     error
}

// start is for a user of the host. The task is one too, until it is done. It runs in
// the caller's network namespace.
func (h *Host) start(work func() error) *task {
	t := &task{started: time.Now(), done: make(chan struct{})}
	h.retain()
	netns.Go(work, func(err error) {
		t.err = err
		h.release()
		close(t.done)
	})
	return t
}

func (t *task) isDone() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

// wait returns the task's error, or that of ctx, or errStuck once the task has
// run for longer than limit.
func (t *task) wait(ctx context.Context, limit time.Duration) error {
	if t.isDone() {
		return t.err
	}
	stuck := time.NewTimer(time.Until(t.started.Add(limit)))
	defer stuck.Stop()
	select {
	case <-t.done:
		return t.err
	case <-stuck.C:
		return errStuck
	case <-ctx.Done():
		return ctx.Err()
	}
}
