package fallback

import (
	"errors"
	"net"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
)

// ReasonOf returns why a connection from rconn or listener fell back, or nil if
// it did not. One that has failed over to TCP has a reason until it is back on RDMA. It sees
// through wrappers as rconn.TransportOf does.
func ReasonOf(conn net.Conn) *Reason {
	reason, _ := errors.AsType[*Reason](netconn.FallbackReason(conn))
	return reason
}

// Counts returns how many of this process's connections have fallen back, by cause.
// One that has passed over several transports counts for each of its causes.
func Counts() map[Cause]uint64 {
	counts := map[Cause]uint64{}
	for cause, count := range netconn.FallbackCounts() {
		counts[Cause(cause)] = count
	}
	return counts
}
