package netconn

import (
	"net"
	"runtime"
	"sync"
	"weak"
)

// A wrapper such as netutil.LimitListener's hides its connection, but passes LocalAddr on.
// Each connection always returns the same *net.TCPAddr, and no other does, so that pointer
// leads back to it.

// An owner is the connection that has an address.
type owner struct {
	conn  func() net.Conn // nil once it is unreachable
	entry *entry
}

// owners keeps a connection for as long as that is reachable, since it can be asked
// about after Close.
var owners = struct {
	sync.Mutex
	of map[*net.TCPAddr]owner
}{of: map[*net.TCPAddr]owner{}}

// Find returns the library's connection or the TCP socket behind any wrappers. It follows
// NetConn methods, and then LocalAddr, which leads to a *Conn for any type defined from that.
// If it finds neither, it returns the last wrapper.
func Find(conn net.Conn) net.Conn {
	for {
		if _, isSocket := socketOf(conn); conn == nil || isSocket || Of(conn) != nil {
			return conn
		}
		wrapper, ok := conn.(interface{ NetConn() net.Conn })
		if !ok {
			break
		}
		conn = wrapper.NetConn()
	}
	if owner, ok := ownerOf(conn.LocalAddr()); ok {
		if hidden := owner.conn(); hidden != nil {
			return hidden
		}
	}
	return conn
}

func ownerOf(local net.Addr) (_ owner, ok bool) {
	address, _ := local.(*net.TCPAddr)
	owners.Lock()
	defer owners.Unlock()
	found, ok := owners.of[address]
	return found, ok
}

// own has an address lead to a connection, which it does not keep from the collector.
// Nor may the entry.
func own[Handle any](address *net.TCPAddr, handle *Handle, asConn func(*Handle) net.Conn, e *entry) owner {
	pointer := weak.Make(handle)
	added := owner{entry: e, conn: func() net.Conn {
		if handle := pointer.Value(); handle != nil {
			return asConn(handle)
		}
		return nil
	}}
	owners.Lock()
	defer owners.Unlock()
	owners.of[address] = added
	runtime.AddCleanup(handle, disown, address)
	return added
}

func disown(address *net.TCPAddr) {
	owners.Lock()
	gone := owners.of[address]
	delete(owners.of, address)
	owners.Unlock()
	gone.entry.remove()
}

// LocalAddr returns a *net.TCPAddr. As in package net, it is shared, and not to be changed.
func (c *Conn) LocalAddr() net.Addr {
	c.localOnce.Do(func() { // a connection that is never asked pays nothing
		c.local = net.TCPAddrFromAddrPort(c.stream.LocalAddr())
		own(c.local, c, func(c *Conn) net.Conn { return c }, c.entry)
	})
	return c.local
}
