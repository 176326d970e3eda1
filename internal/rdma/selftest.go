package rdma

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/verbs"
)

const (
	// failureMemory spares each dial a test that has just failed, perhaps slowly.
	failureMemory = 30 * time.Second
	// stuckLimit is beyond the test's own limit, which cannot end a command that
	// is stuck in the kernel.
	stuckLimit = 20 * time.Second
)

// selfTests knows which of a host's devices may carry user data. It outlives the
// host's stacks, so that a device that has passed is never tested again.
type selfTests struct {
	mu sync.Mutex
	// The kernel gives a new index to a device that is removed and comes back.
	latest map[verbs.DeviceInfo]*selfTest
}

type selfTest struct {
	started time.Time
	done    chan struct{}
	err     error
}

// requireSelfTest returns nil if the device has passed, and tests it if need be.
// The caller is a user of the host.
func (h *Host) requireSelfTest(ctx context.Context, device *verbs.Device) error {
	if device.Info().IWARP {
		return nil // its queue pairs cannot be joined to each other by hand
	}
	test := h.selfTestOf(device)
	select {
	case <-test.done:
		return test.err
	default:
	}
	stuck := time.NewTimer(time.Until(test.started.Add(stuckLimit)))
	defer stuck.Stop()
	select {
	case <-test.done:
		return test.err
	case <-stuck.C:
		return fmt.Errorf("%w on %s: a command has not returned in %v", verbs.ErrSelfTest, device.Info().Name, stuckLimit)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (h *Host) selfTestOf(device *verbs.Device) *selfTest {
	tests := &h.selfTests
	tests.mu.Lock()
	defer tests.mu.Unlock()
	if test := tests.latest[device.Info()]; test != nil && test.stands() {
		return test
	}
	if tests.latest == nil {
		tests.latest = map[verbs.DeviceInfo]*selfTest{}
	}
	test := &selfTest{started: time.Now(), done: make(chan struct{})}
	tests.latest[device.Info()] = test

	// The test is for all who wait, so no one caller's context may end it.
	h.retain()
	go func() {
		defer close(test.done)
		defer h.release()
		test.err = device.SelfTest(context.Background())
	}()
	return test
}

// stands is false for a test that could not be run, or failed long ago.
func (t *selfTest) stands() bool {
	select {
	case <-t.done:
		return t.err == nil || errors.Is(t.err, verbs.ErrSelfTest) && time.Since(t.started) < failureMemory
	default:
		return true
	}
}
