// Package tcp emulates the TCP of a fabric's hosts, as Linux and package net show it.
//
// A Host is a transport.TCPStack. A Conn is what a program holds of a socket, which can
// outlive it, and sockets exchange segments over a link. None is lost or reordered: a cut
// link holds them back, which stands in for retransmission.
//
// One lock guards a whole Network, and it has no goroutine. Callers wait on a sync.Cond,
// so that testing/synctest sees them as blocked.
package tcp

import (
	"net/netip"
	"sync"
	"time"
)

// A Network joins each of its hosts to every other.
type Network struct {
	mu         sync.Mutex
	interfaces map[netip.Addr]*netInterface
	links      map[[2]*netInterface]*link
	hosts      []*Host
	closed     bool

	// dropped has the sockets whose Conn has been collected. The collector runs outside any
	// synctest bubble, from where it may wake nobody inside, so sweeper closes them.
	dropped []*socket
	sweeper *time.Timer
}

const sweepInterval = time.Second

// A netInterface is one address of one host.
type netInterface struct {
	host    *Host
	address netip.Addr
}

// A link is the way between two interfaces, in both directions.
type link struct {
	delay time.Duration // one way
	cut   bool
	// cutFrom, unless it is 0, counts down to the byte that is to cut it.
	cutFrom int
	reached chan struct{}
}

// NewNetwork returns a network with no hosts. It must be closed.
func NewNetwork() *Network {
	n := &Network{interfaces: map[netip.Addr]*netInterface{}, links: map[[2]*netInterface]*link{}}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sweeper = time.AfterFunc(sweepInterval, n.sweep)
	return n
}

func (n *Network) sweep() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return
	}
	for _, s := range n.dropped {
		s.close()
	}
	n.dropped = nil
	n.sweeper.Reset(sweepInterval)
}

func (n *Network) drop(s *socket) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.dropped = append(n.dropped, s)
}

// Close kills every host, ends every connection, and stops every timer.
func (n *Network) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed = true
	n.sweeper.Stop()
	for _, h := range n.hosts {
		h.kill()
		for s := range h.sockets {
			s.end(nil)
		}
	}
}

func (n *Network) link(a, b *netInterface) *link {
	l := n.links[[2]*netInterface{a, b}]
	if l == nil {
		l = new(link)
		n.links[[2]*netInterface{a, b}], n.links[[2]*netInterface{b, a}] = l, l
	}
	return l
}

// An End names one end of a link: an address that the host has been given.
type End struct {
	Host    *Host
	Address netip.Addr
}

func (e End) netInterface() *netInterface { return e.Host.interfaces[e.Address] }

// SetDelay sets how long what is sent from now on takes, each way.
func (n *Network) SetDelay(a, b End, delay time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.link(a.netInterface(), b.netInterface()).delay = delay
}

// SetCut cuts or restores a link. Neither host is told.
func (n *Network) SetCut(a, b End, cut bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.link(a.netInterface(), b.netInterface())
	l.cut, l.cutFrom = cut, 0
	for _, h := range []*Host{a.Host, b.Host} {
		for s := range h.sockets {
			s.deliver()
		}
	}
}

// await waits for a signal, or until the deadline if there is one.
func await(changed *sync.Cond, deadline time.Time) {
	if !deadline.IsZero() {
		defer time.AfterFunc(time.Until(deadline), func() { wake(changed) }).Stop()
	}
	changed.Wait()
}

// wake is for those who do not hold the lock.
func wake(changed *sync.Cond) {
	changed.L.Lock()
	defer changed.L.Unlock()
	changed.Broadcast()
}

func expired(deadline time.Time) bool { return !deadline.IsZero() && time.Until(deadline) <= 0 }
