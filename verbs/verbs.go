// Package verbs gives access to RDMA devices without cgo: protection domains,
// registered memory, completion queues and reliable connected queue pairs.
//
// All objects are safe for concurrent use. Close them in the reverse of the
// order in which they were made: Close refuses, with ErrInUse, while another
// object depends on the receiver. Using a closed object gives ErrClosed.
//
// Package cm connects queue pairs by IP address.
package verbs

import (
	"errors"

	"github.com/rdmaconn/rdmaconn/internal/driver"
	"github.com/rdmaconn/rdmaconn/internal/uverbs"
	"github.com/rdmaconn/rdmaconn/rxe"
)

// backends lists the device families that this package can drive.
var backends = []driver.Backend{
	rxe.Backend(),
}

// Errors to match with errors.Is.
var (
	// ErrUnsupported says that RDMA is not supported on this OS or architecture.
	ErrUnsupported = uverbs.ErrUnsupported
	// ErrNoDevice says that a device is not there.
	ErrNoDevice = errors.New("no RDMA device")
	// ErrNoBackend says that this package cannot drive a device.
	ErrNoBackend = errors.New("no back end")
	// ErrMemlock says that registering memory would exceed RLIMIT_MEMLOCK.
	ErrMemlock = errors.New("the limit on locked memory is reached")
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
