package quic

import (
	"errors"
	"io"
	"syscall"

	"github.com/quic-go/quic-go"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

var (
	errBounced  = &socket.Error{Errno: syscall.ECONNRESET, Cause: "the peer's UDP port is closed"}
	errHungUp   = &socket.Error{Errno: syscall.ECONNRESET, Cause: "the peer has hung up"}
	errVanished = &socket.Error{Errno: syscall.ETIMEDOUT, Cause: "the peer stopped answering"}
	errSilent   = &socket.Error{Errno: syscall.ETIMEDOUT, Cause: "no answer over QUIC; check that the network passes UDP to that port"}
	errStalled  = &socket.Error{Errno: syscall.ETIMEDOUT, Cause: "the QUIC handshake did not finish; the server's backlog may be full"}
	errRefused  = &socket.Error{Errno: syscall.ECONNREFUSED, Cause: "nothing takes QUIC connections on that port"}
	errOldPeer  = &socket.Error{Errno: syscall.ECONNREFUSED, Cause: "the peer has an older rdmaconn, which speaks another protocol over QUIC; " + upgrade}
)

const upgrade = "upgrade it, or list tcp at both ends"

func violation(what string) error {
	return &socket.Error{Errno: syscall.EPROTO, Cause: "the peer broke the protocol: " + what}
}

// codeOf is what the peer is told of a failure.
func codeOf(failure error) quic.ApplicationErrorCode {
	switch {
	case failure == nil:
		return codeFinished
	case errors.Is(failure, syscall.EPROTO):
		return codeProtocol
	case errors.Is(failure, syscall.ETIMEDOUT):
		return codeTimeout
	}
	return codeReset
}

// translate turns what ended a QUIC stream into what would have ended a socket. It hides
// the cause's own identity, for all of quic-go's match net.ErrClosed.
func translate(err error) error {
	if failure, ok := errors.AsType[*socket.Error](err); ok {
		return failure
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return violation("its QUIC stream ended")
	}
	if _, ok := errors.AsType[*quic.IdleTimeoutError](err); ok {
		return errVanished
	}
	if closed, ok := errors.AsType[*quic.ApplicationError](err); ok && closed.Remote {
		switch closed.ErrorCode {
		case codeFinished, codeReset, codeRefused:
			return errHungUp
		case codeTimeout:
			return &socket.Error{Errno: syscall.ETIMEDOUT, Cause: "the peer gave up waiting for this end"}
		}
	}
	return &socket.Error{Errno: syscall.ECONNRESET, Cause: err.Error()}
}
