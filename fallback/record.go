package fallback

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"runtime"
	"slices"
	"sync"
	"weak"

	"github.com/rdmaconn/rdmaconn/internal/netconn"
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

// Record notes why a new connection was not the first choice: for ReasonOf, for
// Counts and for the logger, which may be nil. Packages rconn and listener call it.
// It does nothing for a nil reason, or a connection that neither could have made.
func Record(conn net.Conn, why *Reason, logger *slog.Logger) {
	if why == nil {
		return
	}
	conn = wrapped.Innermost(conn)
	transport := "tcp"
	if socket, ok := conn.(*net.TCPConn); ok {
		remember(socket, why)
	} else if ours := netconn.Of(conn); ours != nil {
		transport = ours.Transport()
		ours.SetWhy(why)
	} else {
		return
	}
	count(why)

	if logger != nil {
		logger.LogAttrs(context.Background(), slog.LevelInfo, "connection fell back",
			slog.String("transport", transport), slog.String("peer", conn.RemoteAddr().String()), slog.Any("reason", why))
	}
}

func count(chain *Reason) {
	record.Lock()
	defer record.Unlock()
	var counted []Cause
	for why := chain; why != nil; why = why.Next {
		if !slices.Contains(counted, why.Cause) {
			counted = append(counted, why.Cause)
			record.counts[why.Cause]++
		}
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
	conn = wrapped.Innermost(conn)
	if socket, ok := conn.(*net.TCPConn); ok {
		record.Lock()
		defer record.Unlock()
		return record.reasons[weak.Make(socket)]
	}
	if ours := netconn.Of(conn); ours != nil {
		why, _ := errors.AsType[*Reason](ours.Why())
		return why
	}
	return nil
}

// Counts returns how many of this process's connections have fallen back, by cause.
// One that has passed over several transports counts for each of its causes.
func Counts() map[Cause]uint64 {
	record.Lock()
	defer record.Unlock()
	return maps.Clone(record.counts)
}
