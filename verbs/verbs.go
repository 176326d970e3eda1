// Package verbs gives access to RDMA devices without cgo: protection domains,
// registered memory, completion queues, queue pairs, shared receive queues and
// address handles. Posting and polling allocate nothing.
//
// All objects are safe for concurrent use. Close them in the reverse of the
// order in which they were made: Close refuses, with ErrInUse, while another
// object depends on the receiver. Using a closed object gives ErrClosed.
//
// Package cm connects queue pairs by IP address.
package verbs

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// Errors to match with errors.Is.
var (
	// ErrUnsupported says that RDMA is not supported on this OS or architecture.
	ErrUnsupported = uverbs.ErrUnsupported
	// ErrNoDevice says that a device is not there.
	ErrNoDevice = errors.New("no RDMA device")
	// ErrNoBackend says that this package cannot drive a device. Package ibverbs may.
	ErrNoBackend = driver.ErrNoBackend
	// ErrNoLibrary says that package ibverbs cannot load libibverbs.
	ErrNoLibrary = driver.ErrNoLibrary
	// ErrOldLibrary says that libibverbs is from before rdma-core 28.
	ErrOldLibrary = driver.ErrOldLibrary
	// ErrNoProvider says that libibverbs has no provider for a device.
	ErrNoProvider = driver.ErrNoProvider
	// ErrProvider says that a device's provider has failed to open it.
	ErrProvider = driver.ErrProvider
	// ErrMemlock says that pinning memory would exceed RLIMIT_MEMLOCK. Hardware
	// adapters pin the rings of CQs, QPs and SRQs as well as regions.
	ErrMemlock = driver.ErrMemlock
	// ErrNotOffered says that a device lacks a feature.
	ErrNotOffered = driver.ErrNotOffered
	// ErrNoPort says that none of a device's ports can carry traffic.
	ErrNoPort = errors.New("no port is active and has an address")
	// ErrSelfTest says that a device has failed Device.SelfTest.
	ErrSelfTest = errors.New("the self-test failed")
	// ErrBadCompletion says that a device wrote a completion with an unknown queue
	// pair, index, operation or status.
	ErrBadCompletion = driver.ErrBadCompletion
	// ErrInvalid says that an argument is beyond a limit, or makes no sense.
	ErrInvalid = driver.ErrInvalid
	// ErrState says that a queue pair is in the wrong state for a request.
	ErrState = errors.New("wrong queue pair state")
	// ErrQueueFull says that a queue has no room for a request.
	ErrQueueFull = driver.ErrQueueFull
	// ErrInUse says that an object cannot be closed, because others depend on it.
	ErrInUse = errors.New("the RDMA object is in use")
	// ErrClosed says that an object has been closed.
	ErrClosed = errors.New("use of a closed RDMA object")
)

// offered marks the errno with which the kernel says that a driver lacks a command.
func offered(err error) error {
	if errors.Is(err, syscall.EOPNOTSUPP) && !errors.Is(err, ErrNotOffered) {
		return fmt.Errorf("%w: %w", ErrNotOffered, err)
	}
	return err
}

// pinError marks the errnos of a failure to pin. EPERM is what a limit of zero
// gives, and EFAULT is what qedr makes of either.
func pinError(err error) error {
	failed := errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.EFAULT)
	if failed && !errors.Is(err, ErrMemlock) {
		return fmt.Errorf("%w: %w", ErrMemlock, err)
	}
	return err
}
