package transport

import (
	"log/slog"
	"net"
	"net/netip"
	"slices"

	"github.com/rdmaconn/rdmaconn/fallback"
	"github.com/rdmaconn/rdmaconn/internal/counters"
	"github.com/rdmaconn/rdmaconn/internal/netconn"
)

// Register lists a connection that the program is about to get. A reason says why it is not on
// the first choice of transport: to fallback.ReasonOf, to fallback.Counts and to the logger.
func (o Options) Register(conn net.Conn, why *fallback.Reason) {
	if why == nil {
		netconn.Register(conn, nil, nil)
		return
	}
	var causes []string
	for reason := why; reason != nil; reason = reason.Next {
		if !slices.Contains(causes, string(reason.Cause)) {
			causes = append(causes, string(reason.Cause))
		}
	}
	netconn.Register(conn, why, causes)
	if o.Logger != nil {
		o.LogRepeated(slog.LevelInfo, "connection fell back", slog.String("transport", netconn.TransportOf(conn)),
			slog.String("peer", netconn.Innermost(conn).RemoteAddr().String()), slog.Any("reason", why))
	}
}

// What RecordMove logs.
const (
	FailoverMessage = "trunk has moved to TCP"
	FailbackMessage = "trunk is back on RDMA"
)

// RecordMove counts and logs a trunk's move to its control connection, or with no reason, back.
func (o Options) RecordMove(peer netip.AddrPort, reason error) {
	if reason == nil {
		counters.Failbacks.Add(1)
		o.Log(slog.LevelInfo, FailbackMessage, slog.Any("peer", peer))
	} else {
		counters.Failovers.Add(1)
		o.Log(slog.LevelWarn, FailoverMessage, slog.Any("peer", peer), slog.Any("reason", reason))
	}
}
