package qpstream

import (
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/socket"
	"github.com/rdmaconn/rdmaconn/verbs"
)

func completionFailure(status verbs.Status) error {
	failure := &socket.Error{Errno: syscall.ECONNRESET, Cause: status.String(), Symptom: status == verbs.Flushed}
	if status == verbs.RetriesExceeded || status == verbs.RNRRetriesExceeded {
		failure.Errno = syscall.ETIMEDOUT
	}
	return failure
}

// localFailure is a failure of our own device.
func localFailure(cause error) error {
	return &socket.Error{Errno: syscall.ECONNABORTED, Cause: cause.Error()}
}
