package socket

import (
	"net/netip"
	"sync"
	"sync/atomic"
)

// Peers remembers who has let a Close wait in vain. Servers close connections one by one
// under a lock, so further Closes do not wait for that peer until it is heard from, or
// the overdue sockets have ended. The zero value is ready.
// Its lock comes after a socket's.
type Peers struct {
	// HostWide says that a peer is a device, so news on any of its sockets counts for all.
	// Otherwise it may be several processes, and a socket speaks only for itself, unless
	// it is overdue.
	HostWide bool

	mu   sync.Mutex
	byID map[PeerID]*peer
}

// A PeerID is the best guess at who is at the other end. A dialler's port is no part of
// it, since that is new each time.
type PeerID struct {
	Host     netip.Addr
	Service  uint16 // the server's port
	IsServer bool
}

type peer struct {
	id PeerID
	// The lock of Peers guards these. A socket is overdue from a wait in vain until its release.
	sockets, overdue int
	// timeouts counts the waits in vain, and heardAt is that count at the last news.
	timeouts, heardAt atomic.Uint32
}

// A peerLink is one socket's view of its peer. That socket's lock guards it.
type peerLink struct {
	peers   *Peers
	peer    *peer
	heardAt uint32
	overdue bool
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
	link := peerLink{peers: p, peer: known}
	link.hear(known.timeouts.Load()) // in the handshake
	return link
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
	if l.overdue {
		if l.peer.overdue--; l.peer.overdue == 0 {
			l.peer.heardAt.Store(l.peer.timeouts.Load())
		}
	}
	if l.peer.sockets--; l.peer.sockets == 0 {
		delete(l.peers.byID, l.peer.id)
	}
}

func (l *peerLink) responsive() bool {
	timeouts := l.peer.timeouts.Load()
	return l.heardAt == timeouts || l.peer.heardAt.Load() == timeouts
}

func (l *peerLink) timedOut() {
	l.peers.mu.Lock()
	defer l.peers.mu.Unlock()
	if !l.overdue {
		l.overdue = true
		l.peer.overdue++
	}
	l.peer.timeouts.Add(1)
}

func (l *peerLink) hear(timeouts uint32) {
	if l.heardAt = timeouts; l.overdue || l.peers.HostWide {
		l.peer.heardAt.Store(timeouts)
	}
}

// Heard says that a message has come. It needs the lock.
func (s *Socket) Heard() {
	// Only loading, as a rule, keeps the cache line shared.
	if timeouts := s.peer.peer.timeouts.Load(); s.peer.heardAt != timeouts {
		s.peer.hear(timeouts)
	}
}
