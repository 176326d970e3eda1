package fallback

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"runtime"
	"sync"
	"weak"

	"github.com/rdmaconn/rdmaconn/internal/wrapped"
)

// A TCP fallback is a real *net.TCPConn, which has no room for a reason. So the
// reasons are kept here, for as long as their connections are reachable.
var record = struct {
	sync.Mutex
	reasons map[weak.Pointer[net.TCPConn]]*Reason
	counts  map[Cause]uint64
}{
	reasons: map[weak.Pointer[net.TCPConn]]*Reason{},
	counts:  map[Cause]uint64{},
}

func remember(conn *net.TCPConn, why *Reason, logger *slog.Logger) {
	if why == nil {
		return
	}
	key := weak.Make(conn)
	record.Lock()
	record.reasons[key] = why
	record.counts[why.Cause]++
	record.Unlock()
	runtime.AddCleanup(conn, forget, key)

	if logger != nil {
		logger.LogAttrs(context.Background(), slog.LevelInfo, "connection uses TCP, not RDMA",
			slog.String("peer", conn.RemoteAddr().String()), slog.Any("reason", why))
	}
}

func forget(key weak.Pointer[net.TCPConn]) {
	record.Lock()
	defer record.Unlock()
	delete(record.reasons, key)
}

// ReasonOf returns why a connection from rconn or listener fell back, or nil if
// it did not. It sees through *tls.Conn.
func ReasonOf(conn net.Conn) *Reason {
	tcp, ok := wrapped.Innermost(conn).(*net.TCPConn)
	if !ok {
		return nil
	}
	record.Lock()
	defer record.Unlock()
	return record.reasons[weak.Make(tcp)]
}

// Counts returns how many of this process's connections have fallen back, by cause.
func Counts() map[Cause]uint64 {
	record.Lock()
	defer record.Unlock()
	return maps.Clone(record.counts)
}
