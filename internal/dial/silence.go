package dial

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/transport"
)

const (
	// silenceMemory is about as long as the kernel goes on repeating an RDMA request.
	silenceMemory = time.Minute
	// maxSilent bounds the requests that stay out. Further peers are asked each time.
	maxSilent = 1024
)

// A Silence is a machine's memory of the peers that have left a request unanswered, so
// that later dials do not wait for them. The zero value is ready.
type Silence struct {
	mu          sync.Mutex
	byTransport map[transport.Transport]*silentPeers
	stopped     bool
}

// systemSilence is that of the machine which this process runs on.
var systemSilence Silence

type silenceKey struct{}

// WithSilence returns a context under which dials use the memory of another machine.
func WithSilence(ctx context.Context, s *Silence) context.Context {
	return context.WithValue(ctx, silenceKey{}, s)
}

func silenceOf(ctx context.Context) *Silence {
	if s, ok := ctx.Value(silenceKey{}).(*Silence); ok {
		return s
	}
	return &systemSilence
}

func (s *Silence) on(t transport.Transport) *silentPeers {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byTransport == nil {
		s.byTransport = map[transport.Transport]*silentPeers{}
	}
	if s.byTransport[t] == nil {
		s.byTransport[t] = &silentPeers{stopped: s.stopped}
	}
	return s.byTransport[t]
}

// Stop withdraws the requests that are out, and keeps no more.
func (s *Silence) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	for _, peers := range s.byTransport {
		peers.stop()
	}
}

// silentPeers is one transport's part of a Silence. An answer of any kind removes a peer.
type silentPeers struct {
	mu      sync.Mutex
	peers   map[netip.AddrPort]*request
	stopped bool
}

// A request stands for an attempt from when it has asked, whether or not it is late yet.
type request struct {
	attempt  *attempt
	asked    time.Time
	withdraw context.CancelFunc
}

// overdue does not blame the peer for the time that the attempt took to ask.
func (r *request) overdue() bool {
	limit := r.attempt.dial.answerLimit()
	if r.attempt.heard.Load() {
		limit = max(limit, handshakeLimit)
	}
	return time.Since(r.attempt.since) >= limit+r.attempt.ownTime() && time.Since(r.asked) >= limit/2
}

// overdue returns the request that shows a peer not worth waiting for, or nil.
func (s *silentPeers) overdue(peer netip.AddrPort) *request {
	s.mu.Lock()
	r := s.peers[peer]
	s.mu.Unlock()
	if r == nil || !r.overdue() || r.attempt.excused() {
		return nil
	}
	return r
}

func (s *silentPeers) asked(a *attempt) context.Context {
	ctx, withdraw := context.WithTimeout(context.Background(), silenceMemory)
	r := &request{attempt: a, asked: time.Now(), withdraw: withdraw}
	if !a.followed || !s.add(r) {
		withdraw()
		return ctx
	}
	context.AfterFunc(ctx, func() { s.removeIf(a.remote, func(found *request) bool { return found == r }) })
	return ctx
}

func (s *silentPeers) add(r *request) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch earlier := s.peers[r.attempt.remote]; {
	case earlier != nil && earlier.attempt == r.attempt:
		earlier.withdraw() // the attempt is trying again
	case earlier != nil || s.stopped || len(s.peers) >= maxSilent:
		return false
	}
	if s.peers == nil {
		s.peers = map[netip.AddrPort]*request{}
	}
	s.peers[r.attempt.remote] = r
	return true
}

// ended keeps an attempt's request only if the peer has had its time, and said nothing.
func (s *silentPeers) ended(a *attempt, err error) {
	unanswered := errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
	s.removeIf(a.remote, func(r *request) bool {
		return errors.Is(err, syscall.ECONNREFUSED) || r.attempt == a && (!unanswered || !r.overdue())
	})
}

func (s *silentPeers) forget(peer netip.AddrPort) {
	s.removeIf(peer, func(*request) bool { return true })
}

func (s *silentPeers) removeIf(peer netip.AddrPort, settled func(*request) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.peers[peer]; r != nil && settled(r) {
		delete(s.peers, peer)
		r.withdraw()
	}
}

func (s *silentPeers) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	for _, r := range s.peers {
		r.withdraw()
	}
}
