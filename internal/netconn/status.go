package netconn

import (
	"iter"
	"net"
	"net/netip"

	"github.com/rdmaconn/rdmaconn/internal/counters"
	"github.com/rdmaconn/rdmaconn/internal/secure"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A Status is a snapshot of one open connection.
type Status struct {
	Local, Remote netip.AddrPort
	counters.Route
	Trunk  counters.Trunk
	Reason error
	Traffic
}

// Traffic is what a stream or a TCP socket says of itself.
type Traffic struct {
	socket.Status
	counters.Counters
}

// Statuses goes through the open connections. It locks one at a time, and briefly.
func Statuses() iter.Seq[Status] {
	return func(yield func(Status) bool) {
		for e, tcp := range openEntries() {
			var status Status
			if tcp != nil {
				status = statusOfSocket(tcp)
			} else {
				status = statusOfCarrier(e.carrier)
			}
			if status.Transport, status.Reason = e.where(); !yield(status) {
				return
			}
		}
	}
}

func statusOfCarrier(carrier secure.Carrier) Status {
	status := Status{Local: carrier.LocalAddr(), Remote: carrier.RemoteAddr()}
	if stream, ok := carrier.(interface {
		Status() socket.Status
		Counters() counters.Counters
		Route() counters.Route
	}); ok {
		status.Route, status.Traffic = stream.Route(), Traffic{stream.Status(), stream.Counters()}
	}
	if stream, ok := carrier.(interface{ Trunk() counters.Trunk }); ok {
		status.Trunk = stream.Trunk()
	}
	return status
}

func statusOfSocket(conn net.Conn) Status {
	addresses := secure.OverTCP(conn.(secure.Socket))
	status := Status{Local: addresses.LocalAddr(), Remote: addresses.RemoteAddr()}
	if emulated, ok := conn.(emulatedSocket); ok {
		status.Traffic = emulated.Traffic()
	} else {
		withDescriptor(conn.(*net.TCPConn), func(fd uintptr) { status.Traffic = askKernel(fd) })
	}
	return status
}

// isClosed makes no system call.
func isClosed(conn net.Conn) bool {
	if emulated, ok := conn.(emulatedSocket); ok {
		return emulated.Closed()
	}
	return !withDescriptor(conn.(*net.TCPConn), func(uintptr) {})
}

func withDescriptor(conn *net.TCPConn, use func(fd uintptr)) (open bool) {
	raw, err := conn.SyscallConn()
	return err == nil && raw.Control(use) == nil
}
