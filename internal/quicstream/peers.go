package quicstream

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

// A peerSet holds each peer for as long as its count is above zero.
type peerSet struct {
	mu     sync.Mutex
	counts map[peerID]int
}

var (
	// overduePeers have left a goodbye unanswered. Servers close connections one
	// by one under a lock, so further Closes do not wait for them.
	overduePeers = peerSet{counts: map[peerID]int{}}
	// silentPeers have lately left a dial unanswered.
	silentPeers = peerSet{counts: map[peerID]int{}}
)

func (p *peerSet) add(peer peerID, count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.counts[peer] += count; p.counts[peer] == 0 {
		delete(p.counts, peer)
	}
}

func (p *peerSet) addFor(peer peerID, period time.Duration) {
	p.add(peer, 1)
	time.AfterFunc(period, func() { p.add(peer, -1) })
}

func (p *peerSet) has(peer peerID) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counts[peer] > 0
}
