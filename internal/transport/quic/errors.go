package quic

import (
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/quic-go/quic-go"
)

var (
	errBrokenPipe = os.NewSyscallError("write", syscall.EPIPE)

	errReset    = &brokenError{errno: syscall.ECONNRESET, cause: "the peer aborted the connection, or closed it with data unread"}
	errBounced  = &brokenError{errno: syscall.ECONNRESET, cause: "the peer's UDP port is closed"}
	errVanished = &brokenError{errno: syscall.ETIMEDOUT, cause: "the peer stopped answering", code: codeTimeout}
	errLingered = &brokenError{errno: syscall.ETIMEDOUT, cause: "the peer did not confirm Close", code: codeTimeout}
	errSilent   = &brokenError{errno: syscall.ETIMEDOUT, cause: "no answer over QUIC; check that the network passes UDP to that port"}
	errStalled  = &brokenError{errno: syscall.ETIMEDOUT, cause: "the QUIC handshake did not finish; the server's backlog may be full"}
	errRefused  = &brokenError{errno: syscall.ECONNREFUSED, cause: "nothing takes QUIC connections on that port"}
)

// A brokenError gives the errno that TCP would, and says what really happened.
// It hides the cause's own identity, for all of quic-go's match net.ErrClosed.
type brokenError struct {
	errno syscall.Errno
	cause string
	code  quic.ApplicationErrorCode // for the peer; zero stands for codeReset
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

func violation(what string) *brokenError {
	return &brokenError{errno: syscall.ECONNRESET, cause: "the peer broke the protocol: " + what, code: codeProtocol}
}

// translate turns what ended a QUIC stream into what would have ended a socket.
func translate(err error) *brokenError {
	if broken, ok := errors.AsType[*brokenError](err); ok {
		return broken
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return violation("its QUIC stream ended")
	}
	if _, ok := errors.AsType[*quic.IdleTimeoutError](err); ok {
		return errVanished
	}
	if closed, ok := errors.AsType[*quic.ApplicationError](err); ok && closed.Remote {
		switch closed.ErrorCode {
		case codeReset, codeRefused:
			return errReset
		case codeTimeout:
			return &brokenError{errno: syscall.ETIMEDOUT, cause: "the peer gave up waiting for this end"}
		}
	}
	return &brokenError{errno: syscall.ECONNRESET, cause: err.Error()}
}
