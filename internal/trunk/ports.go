package trunk

import (
	"math/rand/v2"
	"net/netip"
	"sync"
)

// Streams' source ports lie below those that Linux gives to TCP's diallers.
const firstPort, portCount = 1 << 10, 1<<15 - 1<<10

// Ports gives each stream of a listener a source port that no other from its address has,
// because servers use the pair of addresses as a key. Its lock comes last.
type Ports struct {
	mu     sync.Mutex
	byHost map[netip.Addr]*hostPorts
}

type hostPorts struct {
	taken map[uint16]bool
	// inRange counts those that are ours to give. They go round, so that none is used
	// again soon.
	inRange int
	next    uint16
}

type portLease struct {
	ports *Ports
	host  netip.Addr
	port  uint16
}

func inRange(port uint16) bool { return port-firstPort < portCount }

// lease chooses a port, unless one is wanted.
func (p *Ports) lease(host netip.Addr, port uint16) (*portLease, refusal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	h := p.byHost[host]
	switch {
	case h == nil:
		if p.byHost == nil {
			p.byHost = map[netip.Addr]*hostPorts{}
		}
		h = &hostPorts{taken: map[uint16]bool{}, next: rand.N[uint16](portCount)}
		p.byHost[host] = h
	case h.taken[port]:
		return nil, refusedPortInUse
	case port == 0 && h.inRange == portCount:
		return nil, refusedNoPort
	}
	for port == 0 || h.taken[port] {
		port, h.next = firstPort+h.next, (h.next+1)%portCount
	}
	if h.taken[port] = true; inRange(port) {
		h.inRange++
	}
	return &portLease{p, host, port}, notRefused
}

func (l *portLease) release() {
	l.ports.mu.Lock()
	defer l.ports.mu.Unlock()
	h := l.ports.byHost[l.host]
	if delete(h.taken, l.port); inRange(l.port) {
		h.inRange--
	}
	if len(h.taken) == 0 {
		delete(l.ports.byHost, l.host)
	}
}
