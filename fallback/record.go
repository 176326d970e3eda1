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

// Record notes why a new TCP or QUIC connection was not the first choice: for
// ReasonOf, for Counts and for the logger, which may be nil. Packages rconn and
// listener call it. It does nothing for a nil reason or another kind of connection.
func Record(conn net.Conn, why *Reason, logger *slog.Logger) {
	if why == nil {
		return
	}
	var transport string
	switch conn := conn.(type) {
	case *net.TCPConn:
		transport = "tcp"
		remember(conn, why)
	case *QUICConn:
		transport = "quic"
		conn.stream().Why.Store(why)
	default:
		return
	}
	record.Lock()
	record.counts[why.Cause]++
	record.Unlock()

	if logger != nil {
		logger.LogAttrs(context.Background(), slog.LevelInfo, "connection fell back",
			slog.String("transport", transport), slog.String("peer", conn.RemoteAddr().String()), slog.Any("reason", why))
	}
}

func remember(conn *net.TCPConn, why *Reason) {
	key := weak.Make(conn)
	record.Lock()
	defer record.Unlock()
	record.reasons[key] = why
	runtime.AddCleanup(conn, forget, key)
}

func forget(key weak.Pointer[net.TCPConn]) {
	record.Lock()
	defer record.Unlock()
	delete(record.reasons, key)
}

// ReasonOf returns why a connection from rconn or listener fell back, or nil if
// it did not. It sees through *tls.Conn.
func ReasonOf(conn net.Conn) *Reason {
	switch conn := wrapped.Innermost(conn).(type) {
	case *net.TCPConn:
		record.Lock()
		defer record.Unlock()
		return record.reasons[weak.Make(conn)]
	case *QUICConn:
		why, _ := conn.stream().Why.Load().(*Reason)
		return why
	}
	return nil
}

// Counts returns how many of this process's connections have fallen back, by cause.
func Counts() map[Cause]uint64 {
	record.Lock()
	defer record.Unlock()
	return maps.Clone(record.counts)
}
