package rdma

import (
	"maps"
	"net/netip"
	"sync"
	"time"
)

// A finding is what a handshake has shown of a server, that keeps dials from sharing a trunk.
type finding uint8

const (
	nothingFound finding = iota
	// bare speaks only rsockets.
	bare
	// unproven takes a trunk, and has no control connection.
	unproven
	// elsewhere has a TCP port that leads to another listener.
	elsewhere
	// restarting is the same, where that listener has a copy of its socket.
	restarting
	// balanced has SO_REUSEPORT, and each dial must go where the kernel sends it.
	balanced
)

const (
	findingLife, restartingLife = time.Minute, time.Second
	maxFindings                 = 4096 // further servers are asked each time
)

// findings spares dials a handshake that is likely to be in vain.
type findings struct {
	mu    sync.Mutex
	known map[netip.AddrPort]datedFinding
}

type datedFinding struct {
	finding
	at time.Time
}

func (d datedFinding) expired() bool {
	if d.finding == restarting {
		return time.Since(d.at) >= restartingLife
	}
	return time.Since(d.at) >= findingLife
}

func (f *findings) of(server netip.AddrPort) finding {
	f.mu.Lock()
	defer f.mu.Unlock()
	if found, ok := f.known[server]; ok && !found.expired() {
		return found.finding
	}
	return nothingFound
}

func (f *findings) note(server netip.AddrPort, found finding) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if delete(f.known, server); found == nothingFound {
		return
	}
	if len(f.known) == maxFindings {
		maps.DeleteFunc(f.known, func(_ netip.AddrPort, d datedFinding) bool { return d.expired() })
	}
	if f.known == nil {
		f.known = map[netip.AddrPort]datedFinding{}
	}
	if len(f.known) < maxFindings {
		f.known[server] = datedFinding{found, time.Now()}
	}
}
