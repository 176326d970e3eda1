package qpstream

import (
	"net"
	"os"
	"syscall"

	"github.com/rdmaconn/rdmaconn/verbs"
)

var (
	errClosed     = net.ErrClosed
	errTimeout    = os.ErrDeadlineExceeded
	errBrokenPipe = os.NewSyscallError("write", syscall.EPIPE)
	errReset      = &brokenError{errno: syscall.ECONNRESET, cause: "the peer aborted the connection, or closed it with data unread"}
	errLingered   = &brokenError{errno: syscall.ETIMEDOUT, cause: "the peer took no more data after Close"}
)

// A brokenError gives the errno that TCP would, and says what really happened.
// It hides the cause's own identity: no remote failure may match net.ErrClosed.
type brokenError struct {
	errno syscall.Errno
	cause string
	// vague marks a symptom that many causes share, and that should give way to one.
	vague bool
}

func (e *brokenError) Error() string   { return e.errno.Error() + ": " + e.cause }
func (e *brokenError) Unwrap() error   { return e.errno }
func (e *brokenError) Timeout() bool   { return e.errno == syscall.ETIMEDOUT }
func (e *brokenError) Temporary() bool { return e.Timeout() }

// Detail is empty for the one failure that is exactly a socket's.
func (e *brokenError) Detail() string {
	if e == errReset {
		return ""
	}
	return e.cause
}

func completionFailure(status verbs.Status) *brokenError {
	failure := &brokenError{errno: syscall.ECONNRESET, cause: status.String(), vague: status == verbs.Flushed}
	if status == verbs.RetriesExceeded || status == verbs.RNRRetriesExceeded {
		failure.errno = syscall.ETIMEDOUT
	}
	return failure
}

// localFailure is a failure of our own device.
func localFailure(cause error) *brokenError {
	return &brokenError{errno: syscall.ECONNABORTED, cause: cause.Error()}
}
