package rconn

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
)

// A ConnState says which directions of a connection are still open, in TCP's words.
type ConnState string

// The states.
const (
	Established ConnState = "established"
	// FinWait follows CloseWrite.
	FinWait ConnState = "fin-wait"
	// CloseWait follows the peer's Close or CloseWrite.
	CloseWait ConnState = "close-wait"
	// Ended has failed, or ended in both directions. It waits for the program's Close.
	Ended ConnState = "ended"
)

// ConnInfo is a snapshot of one open connection. Later releases may add fields.
//
// The state and the counts of a TCP socket are its kernel's, and need Linux. With
// Config.TLS, the bytes are those of the records.
type ConnInfo struct {
	Local, Remote netip.AddrPort
	State         ConnState
	// Transport is as from TransportOf.
	Transport Transport
	// Device is the RDMA device's name. A trunk that has moved to TCP keeps its last.
	Device string
	// Backend is the package that drives that device, such as "mlx5" or "ibverbs".
	Backend string
	// Trunk is a number that the connections of one trunk share, and no other in this
	// process has. It is 0 for a TCP socket or a bare rsocket.
	Trunk uint64
	// Moves counts that trunk's moves to TCP and back.
	Moves uint64
	// BytesReceived includes the Unread ones, which wait for Read.
	BytesSent, BytesReceived uint64
	Unread                   int
	// CreditStall is the time for which bytes waited for the peer to make room.
	CreditStall time.Duration
	// Fallback is as from fallback.ReasonOf.
	Fallback *fallback.Reason
}

// Connections lists those that this package has dialled or package listener has accepted, on
// any transport, and that the program has not closed. They are in the order of their local
// and then their remote addresses. It locks each in turn, so it suits an operator's question,
// and not every request.
func Connections() []ConnInfo {
	list := make([]ConnInfo, 0, netconn.MaxOpen())
	for status := range netconn.Statuses() {
		list = append(list, ConnInfo{
			Local: status.Local, Remote: status.Remote, State: stateOf(status),
			Transport: Transport(status.Transport), Device: status.Device, Backend: status.Backend,
			Trunk: status.Trunk.ID, Moves: status.Trunk.Moves,
			BytesSent: status.BytesSent, BytesReceived: status.BytesReceived, Unread: status.Unread,
			CreditStall: status.CreditStall, Fallback: reasonIn(status.Reason),
		})
	}
	slices.SortFunc(list, func(a, b ConnInfo) int {
		if a.Local != b.Local {
			return a.Local.Compare(b.Local)
		}
		return a.Remote.Compare(b.Remote)
	})
	return list
}

func stateOf(status netconn.Status) ConnState {
	switch {
	case status.ReadEnded && status.WriteEnded:
		return Ended
	case status.ReadEnded:
		return CloseWait
	case status.WriteEnded:
		return FinWait
	}
	return Established
}

func reasonIn(err error) *fallback.Reason {
	reason, _ := errors.AsType[*fallback.Reason](err)
	return reason
}
