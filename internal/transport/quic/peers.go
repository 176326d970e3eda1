package quic

import (
	"net/netip"
	"sync"
	"time"
)

// A peerID is our best guess at which process is at the other end: its host,
// and the server's port. A dialler has a new port each time.
type peerID struct {
	host     netip.Addr
	service  uint16
	isServer bool
}

// A peerSet holds a peer until it has been removed as often as it was added.
type peerSet struct {
	mu      sync.Mutex
	entries map[peerID]peerEntry
}

type peerEntry struct {
	count  int
	latest time.Time
}

// overduePeers have left a goodbye unanswered. Servers close connections one
// by one under a lock, so further Closes do not wait for them, unless their own
// stream has heard from the peer since.
var overduePeers = peerSet{entries: map[peerID]peerEntry{}}

func (p *peerSet) add(peer peerID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.entries[peer] = peerEntry{p.entries[peer].count + 1, time.Now()}
}

func (p *peerSet) remove(peer peerID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if entry := p.entries[peer]; entry.count > 1 {
		p.entries[peer] = peerEntry{entry.count - 1, entry.latest}
	} else {
		delete(p.entries, peer)
	}
}

// since returns when the peer was last added.
func (p *peerSet) since(peer peerID) (_ time.Time, present bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	entry, present := p.entries[peer]
	return entry.latest, present
}
