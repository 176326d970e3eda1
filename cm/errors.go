package cm

import (
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// Errors to match with errors.Is. Others match the kernel's errno.
var (
	// ErrNoRoute says that no RDMA device has, or leads to, an address.
	ErrNoRoute = errors.New("no RDMA route")
	// ErrUnreachable says that the peer never answered. It matches ETIMEDOUT.
	ErrUnreachable = fmt.Errorf("the peer did not answer: %w", syscall.ETIMEDOUT)
	// ErrDisconnected says that a connection has ended.
	ErrDisconnected = errors.New("the peer disconnected")
	// ErrDeviceRemoved says that the device of a connection or listener is gone.
	ErrDeviceRemoved = errors.New("the RDMA device was removed")
	// ErrAddressMoved says that a listener's address now belongs to another device,
	// as after the failover of a bond between two adapters.
	ErrAddressMoved = errors.New("the address has moved to another RDMA device")
	// ErrFalseAddress says that a request on RoCE names a source address that its path does not
	// lead to. It matches EPROTO.
	ErrFalseAddress = fmt.Errorf("the peer's address is not that of its path: %w", syscall.EPROTO)
	// ErrLowPort says that the process may not bind a port below 1024. Unlike TCP's,
	// that limit is fixed. It matches EACCES.
	ErrLowPort = fmt.Errorf("a port below 1024 needs CAP_NET_BIND_SERVICE: %w", syscall.EACCES)
)

// A RejectedError says that the peer turned a connection down. It matches
// ECONNREFUSED.
type RejectedError struct {
	Reason RejectReason
	// PrivateData is what the peer gave to Reject, padded with zeros except on iWARP.
	PrivateData []byte
}

// RejectReason is InfiniBand's code for why a connection was rejected.
type RejectReason int32

// The usual reasons.
const (
	NoListener RejectReason = 8
	// StaleConnection says that the peer still has, or has only just had, a
	// connection to a queue pair with the same number. It ends that connection, so
	// a request from a new queue pair may well succeed.
	StaleConnection RejectReason = 10
	ByApplication   RejectReason = 28
)

func (e *RejectedError) Error() string {
	switch e.Reason {
	case NoListener:
		return "the peer has no RDMA listener on that port"
	case StaleConnection:
		return "the peer remembers an earlier connection to the same queue pair"
	case ByApplication:
		return "the peer rejected the connection"
	}
	return fmt.Sprintf("the peer rejected the connection with reason %d", e.Reason)
}

// Unwrap returns ECONNREFUSED.
func (e *RejectedError) Unwrap() error { return syscall.ECONNREFUSED }

type commandError struct {
	command string
	err     error
}

func (e *commandError) Error() string { return "rdma_cm " + e.command + ": " + e.err.Error() }
func (e *commandError) Unwrap() error { return e.err }

// endingOf returns why an event ends its id, or nil if it does not.
func endingOf(event *uverbs.CMEvent) error {
	errno := syscall.Errno(-event.Status)
	switch event.Event {
	case uverbs.CMAddrError:
		return fmt.Errorf("%w: %w", ErrNoRoute, errno)
	case uverbs.CMRouteError:
		return noPathRecord(errno)
	case uverbs.CMConnectError:
		if errno == syscall.EINVAL { // only iWARP says so
			return ErrGarbledReply
		}
		return &commandError{"connect", errno}
	case uverbs.CMRejected:
		return &RejectedError{Reason: rejectReason(event.Status), PrivateData: privateData(event)}
	case uverbs.CMDisconnected:
		return ErrDisconnected
	case uverbs.CMDeviceRemoval:
		return ErrDeviceRemoved
	}
	return nil
}

// asBindError explains the EACCES of a command that binds an address. One from
// opening the device file again is not bare.
func asBindError(err error, address netip.AddrPort) error {
	const firstOpenPort = 1024
	if port := address.Port(); port > 0 && port < firstOpenPort && errors.Unwrap(err) == syscall.EACCES { //nolint:errorlint // see above
		return ErrLowPort
	}
	return err
}

// asRouteError marks the errnos with which the kernel says that no RDMA device
// fits an address.
func asRouteError(err error) error {
	if errors.Is(err, syscall.ENODEV) || errors.Is(err, syscall.ENETUNREACH) || errors.Is(err, syscall.EHOSTUNREACH) {
		return fmt.Errorf("%w: %w", ErrNoRoute, err)
	}
	return err
}
