package rdma

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/kernel/netns"
	"github.com/rdmaconn/rdmaconn/verbs"
)

const (
	// failureMemory spares each dial a test that has just failed, perhaps slowly.
	failureMemory = 30 * time.Second
	// setUpLimit is for a task that opens a device, and then waits for its self-test.
	setUpLimit = stuckLimit + 5*time.Second
)

// selfTests knows which of a host's devices may carry user data. It outlives the
// host's stacks, so that a device that has passed is never tested again.
type selfTests struct {
	mu sync.Mutex
	// The kernel gives a new index to a device that is removed and comes back.
	latest map[verbs.DeviceInfo]*task
}

// passed starts no test, and waits for none.
func (s *selfTests) passed(device *verbs.Device) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	test := s.latest[device.Info()]
	return test != nil && test.isDone() && test.err == nil
}

// requireSelfTest returns nil if the device has passed, and tests it if need be:
// with the addresses of the namespace, or of the caller's if that is nil. The caller
// is a user of the host.
func (h *Host) requireSelfTest(ctx context.Context, device *verbs.Device, namespace *netns.Namespace) error {
	if device.Info().IWARP {
		return nil // its queue pairs cannot be joined to each other by hand
	}
	err := h.selfTestOf(device, namespace).wait(ctx, stuckLimit)
	if errors.Is(err, errStuck) {
		return fmt.Errorf("%w on %s: %w", verbs.ErrSelfTest, device.Info().Name, err)
	}
	return err
}

func (h *Host) selfTestOf(device *verbs.Device, namespace *netns.Namespace) *task {
	tests := &h.selfTests
	tests.mu.Lock()
	defer tests.mu.Unlock()
	if test := tests.latest[device.Info()]; test != nil && isCurrent(test) {
		return test
	}
	if tests.latest == nil {
		tests.latest = map[verbs.DeviceInfo]*task{}
	}
	// The test is for all who wait, so no one caller's leaving may end it.
	run := func() error { return device.SelfTest(context.Background()) }
	test := h.start(func() error {
		if namespace != nil {
			if err := namespace.Do(run); !errors.Is(err, net.ErrClosed) {
				return err
			}
		}
		return run()
	})
	tests.latest[device.Info()] = test
	return test
}

// isCurrent is false for a test that could not be run, or failed long ago.
func isCurrent(test *task) bool {
	return !test.isDone() || test.err == nil || errors.Is(test.err, verbs.ErrSelfTest) && time.Since(test.started) < failureMemory
}
