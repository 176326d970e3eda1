package control

import (
	"context"
	"net"
	"net/netip"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/rsocket"
)

// A Port is a listener's TCP port. It keeps the connections that verifiers expect from
// Accept, and delays no other.
type Port struct {
	open    context.Context
	peek    func(net.Conn, []byte) (int, error)
	release func(net.Conn)

	held sync.WaitGroup

	mu       sync.Mutex
	sharing  rsocket.Sharing
	expected map[netip.AddrPort]chan<- net.Conn
	wanted   chan struct{} // closed while any are expected
}

// NewPort returns one that holds no connection once the context has ended. Peek waits for bytes
// within the read deadline, and copies them without taking them. Release takes back, untouched,
// a connection that has proved to be a plain one.
func NewPort(open context.Context, peek func(net.Conn, []byte) (int, error), release func(net.Conn)) *Port {
	return &Port{open: open, peek: peek, release: release}
}

// Take reports whether a connection that the kernel has accepted is an expected one.
func (p *Port) Take(conn net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.expected) == 0 {
		return false
	}
	from := canonical(conn.RemoteAddr().(*net.TCPAddr).AddrPort())
	to := p.expected[from]
	if to != nil {
		p.held.Add(1)
		to <- conn
		p.remove(from)
	}
	return to != nil
}

// Wait follows the last Take, and returns when each connection has been proven, closed or released.
func (p *Port) Wait() { p.held.Wait() }

// Share notes that others can take the port's connections too. That is never undone.
func (p *Port) Share(how rsocket.Sharing) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sharing = max(p.sharing, how)
}

// Sharing returns what Share has noted.
func (p *Port) Sharing() rsocket.Sharing {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sharing
}

// Wanted is closed while a connection is expected. The listener must then go on accepting
// from the kernel, even if the program does not.
func (p *Port) Wanted() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.wantedLocked()
}

func (p *Port) wantedLocked() chan struct{} {
	if p.wanted == nil {
		p.wanted = make(chan struct{})
	}
	return p.wanted
}

// expect returns where the connection will come, unless another verifier expects it or the
// listener has closed.
// After cancel, any that has come is in the channel.
func (p *Port) expect(from netip.AddrPort) (arrival <-chan net.Conn, cancel func()) {
	from = canonical(from)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.expected[from] != nil || p.open.Err() != nil {
		return nil, nil
	}
	if p.expected == nil {
		p.expected = map[netip.AddrPort]chan<- net.Conn{}
	}
	conn := make(chan net.Conn, 1)
	if p.expected[from] = conn; len(p.expected) == 1 {
		close(p.wantedLocked())
	}
	return conn, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.expected[from] == conn {
			p.remove(from)
		}
	}
}

func (p *Port) remove(from netip.AddrPort) {
	if delete(p.expected, from); len(p.expected) == 0 {
		p.wanted = nil
	}
}

func canonical(address netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(address.Addr().Unmap().WithZone(""), address.Port())
}
