package netconn

import (
	"iter"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/secure"
)

// This file keeps what packages rconn and fallback report, where users cannot change it.
// They import this one, so here a *fallback.Reason is an error, and its Cause a string.

// An entry stands for a connection, and does not keep it from the collector. It does not
// change after Register.
type entry struct {
	transport string
	fellBack  error
	// One of these is set. A TCP socket is the program's own handle, so it is held weakly.
	carrier secure.Carrier
	socket  func() net.Conn
}

// Only dials, accepts and closes take the registry's lock, and no other is taken under it.
var registry = struct {
	sync.Mutex
	// open also has TCP sockets that are closed, until they are collected or looked at.
	open      map[*entry]struct{}
	fallbacks map[string]uint64
}{open: map[*entry]struct{}{}, fallbacks: map[string]uint64{}}

// Register lists a connection that the program is about to get. If it has fallen back, the
// reason is kept, and counted under each cause.
func Register(conn net.Conn, reason error, causes []string) {
	var e *entry
	if c := Of(conn); c != nil {
		e = c.entry
	} else {
		e = &entry{transport: TCP}
	}
	e.fellBack = reason
	switch socket := Innermost(conn).(type) {
	case *net.TCPConn:
		trackSocket(e, socket, func(socket *net.TCPConn) net.Conn { return socket })
	case emulatedSocket:
		socket.emulated().conn = socket
		trackSocket(e, socket.emulated(), func(part *EmulatedTCP) net.Conn { return part.conn })
	}

	registry.Lock()
	defer registry.Unlock()
	if e.carrier != nil || e.socket != nil {
		registry.open[e] = struct{}{}
	}
	for _, cause := range causes {
		registry.fallbacks[cause]++
	}
}

func trackSocket[Handle any](e *entry, handle *Handle, asConn func(*Handle) net.Conn) {
	if address, ok := asConn(handle).LocalAddr().(*net.TCPAddr); ok { // unless getsockname has failed
		e.carrier, e.socket = nil, own(address, handle, asConn, e).conn
	}
}

func (e *entry) remove() {
	registry.Lock()
	defer registry.Unlock()
	delete(registry.open, e)
}

// MaxOpen returns how many connections are open, or more if some TCP sockets have been closed.
func MaxOpen() int {
	registry.Lock()
	defer registry.Unlock()
	return len(registry.open)
}

// openEntries gives each with its TCP socket, if it has one. It holds no lock meanwhile.
func openEntries() iter.Seq2[*entry, net.Conn] {
	return func(yield func(*entry, net.Conn) bool) {
		registry.Lock()
		entries := slices.AppendSeq(make([]*entry, 0, len(registry.open)), maps.Keys(registry.open))
		registry.Unlock()
		for _, e := range entries {
			var socket net.Conn
			if e.socket != nil {
				if socket = e.socket(); socket == nil || isClosed(socket) {
					e.remove()
					continue
				}
			}
			if !yield(e, socket) {
				return
			}
		}
	}
}

// entryOf returns nil for a connection that the library has not made.
func entryOf(conn net.Conn) *entry {
	conn = Find(conn)
	if c := Of(conn); c != nil {
		return c.entry
	} else if socket, ok := socketOf(conn); ok {
		owner, _ := ownerOf(socket.LocalAddr())
		return owner.entry
	}
	return nil
}

// where returns the present transport, and why that is not the first choice.
func (e *entry) where() (transport string, reason error) {
	if stream, ok := e.carrier.(interface{ OnTCP() error }); ok {
		if reason := stream.OnTCP(); reason != nil {
			return TCP, reason
		}
	}
	return e.transport, e.fellBack
}

// TransportOf returns the name of the transport of what Find finds, or "".
func TransportOf(conn net.Conn) (transport string) {
	conn = Find(conn)
	if c := Of(conn); c != nil {
		transport, _ = c.entry.where()
	} else if _, ok := socketOf(conn); ok {
		transport = TCP
	}
	return transport
}

// FallbackReason returns why what Find finds is not on its first choice of transport, or nil.
func FallbackReason(conn net.Conn) (reason error) {
	if e := entryOf(conn); e != nil {
		_, reason = e.where()
	}
	return reason
}

// OpenFallbacks gives the reason of each open connection that has one. It locks none of them.
func OpenFallbacks() iter.Seq[error] {
	return func(yield func(error) bool) {
		for e := range openEntries() {
			if _, reason := e.where(); reason != nil && !yield(reason) {
				return
			}
		}
	}
}

// FallbackCounts returns a copy of the counts, by cause.
func FallbackCounts() map[string]uint64 {
	registry.Lock()
	defer registry.Unlock()
	return maps.Clone(registry.fallbacks)
}
