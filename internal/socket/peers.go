package socket

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// Peers remembers since when each peer has kept a Close waiting. Servers close connections
// one by one under a lock, so all Closes count a peer's silence from that one moment, until
// it is heard from or the sockets that waited have ended. The zero value is ready.
// Its lock comes after a socket's.
type Peers struct {
	mu   sync.Mutex
	byID map[PeerID]*peer
}

// A PeerID is whoever confirms bytes: a host's device, or one of its processes.
type PeerID struct {
	Host    netip.Addr
	Process uint64
}

type peer struct {
	id PeerID
	// The lock of Peers guards these. A socket is waiting from its first wait until its release.
	sockets, waiting int
	silentSince      atomic.Pointer[time.Time]
}

// A peerLink is one socket's view of its peer. That socket's lock guards it.
type peerLink struct {
	peers   *Peers
	peer    *peer
	waiting bool
}

func (p *Peers) join(id PeerID) peerLink {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byID == nil {
		p.byID = map[PeerID]*peer{}
	}
	known := p.byID[id]
	if known == nil {
		known = &peer{id: id}
		p.byID[id] = known
	}
	known.sockets++
	return peerLink{peers: p, peer: known}
}

// Len returns how many peers have a socket that is not released.
func (p *Peers) Len() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.byID)
}

func (l *peerLink) leave() {
	l.peers.mu.Lock()
	defer l.peers.mu.Unlock()
	if l.waiting {
		if l.peer.waiting--; l.peer.waiting == 0 {
			l.peer.silentSince.Store(nil)
		}
	}
	if l.peer.sockets--; l.peer.sockets == 0 {
		delete(l.peers.byID, l.peer.id)
	}
}

// wait returns when the peer's silence began, which is now unless another has waited.
func (l *peerLink) wait() time.Time {
	l.peers.mu.Lock()
	defer l.peers.mu.Unlock()
	if !l.waiting {
		l.waiting = true
		l.peer.waiting++
	}
	if since := l.peer.silentSince.Load(); since != nil {
		return *since
	}
	now := time.Now()
	l.peer.silentSince.Store(&now)
	return now
}

// Heard says that a message has come. It needs the lock.
func (s *Socket) Heard() {
	// Only loading, as a rule, keeps the cache line shared.
	if silentSince := &s.peer.peer.silentSince; silentSince.Load() != nil {
		silentSince.Store(nil)
	}
}
