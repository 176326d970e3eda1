package netconn

import (
	"maps"
	"net"
	"runtime"
	"sync"
	"weak"
)

// This file keeps what package fallback reports, where users cannot change it. That
// package imports this one, so here its *Reason is an error, and its Cause a string.

var fallbacks = struct {
	sync.Mutex
	// A *net.TCPConn has no room for a reason, so that is kept here while it is reachable.
	ofTCP  map[weak.Pointer[net.TCPConn]]error
	counts map[string]uint64
}{
	ofTCP:  map[weak.Pointer[net.TCPConn]]error{},
	counts: map[string]uint64{},
}

// RecordFallback keeps the reason of a new connection, and counts it under each cause.
func RecordFallback(conn net.Conn, reason error, causes []string) {
	conn = Innermost(conn)
	fallbacks.Lock()
	defer fallbacks.Unlock()
	if socket, ok := conn.(*net.TCPConn); ok {
		key := weak.Make(socket)
		fallbacks.ofTCP[key] = reason
		runtime.AddCleanup(socket, forgetFallback, key)
	} else if socket, ok := conn.(emulatedSocket); ok {
		socket.emulated().fellBack = reason
	} else if c := Of(conn); c != nil {
		c.fellBack.Store(&reason)
	}
	for _, cause := range causes {
		fallbacks.counts[cause]++
	}
}

func forgetFallback(key weak.Pointer[net.TCPConn]) {
	fallbacks.Lock()
	defer fallbacks.Unlock()
	delete(fallbacks.ofTCP, key)
}

// FallbackReason returns what was recorded for the innermost connection, or nil.
func FallbackReason(conn net.Conn) error {
	conn = Innermost(conn)
	if socket, ok := conn.(*net.TCPConn); ok {
		fallbacks.Lock()
		defer fallbacks.Unlock()
		return fallbacks.ofTCP[weak.Make(socket)]
	}
	if socket, ok := conn.(emulatedSocket); ok {
		fallbacks.Lock()
		defer fallbacks.Unlock()
		return socket.emulated().fellBack
	}
	if c := Of(conn); c != nil {
		if reason := c.onTCP(); reason != nil {
			return reason
		}
		if reason := c.fellBack.Load(); reason != nil {
			return *reason
		}
	}
	return nil
}

// FallbackCounts returns a copy of the counts, by cause.
func FallbackCounts() map[string]uint64 {
	fallbacks.Lock()
	defer fallbacks.Unlock()
	return maps.Clone(fallbacks.counts)
}
