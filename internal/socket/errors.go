package socket

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// The errors that are the same on every protocol.
var (
	ErrBrokenPipe       = os.NewSyscallError("write", syscall.EPIPE)
	ErrReset      error = &Error{Errno: syscall.ECONNRESET, Cause: "the peer aborted the connection, or closed it with data unread"}
	ErrLingered   error = &Error{Errno: syscall.ETIMEDOUT, Cause: "the peer did not confirm the end of the connection"}
	// ErrUnconfirmed is what Close gives when it stops waiting.
	ErrUnconfirmed error = &Error{Errno: syscall.ETIMEDOUT, Cause: "the peer has taken nothing for " + PauseLimit.String() + ", and the last bytes reach it only if this process stays"}
	// ErrLingerOver takes its place if the program has set the time.
	ErrLingerOver error = &Error{Errno: syscall.ETIMEDOUT, Cause: "the linger time is over, and the last bytes reach the peer only if this process stays"}
	// ErrPeeking is what a read gives from within another's callback.
	ErrPeeking = errors.New("the bytes to be read are lent to a ReadInPlace that has not returned")
)

// An Error is what has ended a connection. It gives the errno that TCP would, and says
// what really happened. It hides the cause's own identity: no remote failure may match
// net.ErrClosed or io.EOF.
type Error struct {
	Errno syscall.Errno
	Cause string
	// Symptom marks one that many causes share, and that should give way to any of them.
	Symptom bool
}

func (e *Error) Error() string { return e.Errno.Error() + ": " + e.Cause }

// Unwrap returns the errno.
func (e *Error) Unwrap() error { return e.Errno }

// Timeout is as in net.Error.
func (e *Error) Timeout() bool { return e.Errno == syscall.ETIMEDOUT }

// Temporary is as in net.Error.
func (e *Error) Temporary() bool { return e.Timeout() }

// Detail is empty for the one failure that is exactly TCP's.
func (e *Error) Detail() string {
	if error(e) == ErrReset { //nolint:errorlint // that very one
		return ""
	}
	return e.Cause
}

func isSymptom(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.Symptom
}

// CloseError returns what Close makes of an error of Drain. As on TCP, it says nothing of
// bytes that a program has turned down, by closing or resetting the connection.
func CloseError(lost error) error {
	if lost == ErrReset || errors.Is(lost, syscall.EPIPE) { //nolint:errorlint // that very one
		return nil
	}
	return lost
}

// CheckCount checks what a callback says that it has done with a buffer.
func CheckCount(count int, buffer []byte) error {
	if count < 0 || count > len(buffer) {
		return fmt.Errorf("a count of %d is outside the %d bytes of the buffer", count, len(buffer))
	}
	return nil
}
