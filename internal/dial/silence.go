package dial

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"syscall"
	"time"
)

const (
	// silenceMemory is about as long as the kernel goes on repeating an RDMA request.
	silenceMemory = time.Minute
	// maxSilent bounds the requests that stay out. Further peers are asked each time.
	maxSilent = 1024
)

// A Silence knows which peers have left one transport's request unanswered. An
// answer of any kind clears a peer's name. The zero value is ready, and nil
// remembers nothing.
type Silence struct {
	mu      sync.Mutex
	peers   map[netip.AddrPort]*request
	stopped bool
}

// A request stands for a call from when it has asked, whether or not it is late yet.
type request struct {
	call     *Call
	asked    time.Time
	withdraw context.CancelFunc
}

// overdue does not blame the peer for the time that the call took to ask.
func (r *request) overdue() bool {
	limit := AnswerLimit
	if r.call.heard.Load() {
		limit = handshakeLimit
	}
	return time.Since(r.call.since) >= limit+r.call.excused() && time.Since(r.asked) >= limit/2
}

// overdue returns the request that shows a peer not worth waiting for, or nil.
func (s *Silence) overdue(peer netip.AddrPort) *request {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.peers[peer]; r != nil && r.overdue() {
		return r
	}
	return nil
}

func (s *Silence) asked(c *Call) context.Context {
	ctx, withdraw := context.WithTimeout(context.Background(), silenceMemory)
	r := &request{call: c, asked: time.Now(), withdraw: withdraw}
	if s == nil || !c.followed || !s.add(r) {
		withdraw()
		return ctx
	}
	context.AfterFunc(ctx, func() { s.removeIf(c.Remote, func(found *request) bool { return found == r }) })
	return ctx
}

func (s *Silence) add(r *request) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch earlier := s.peers[r.call.Remote]; {
	case earlier != nil && earlier.call == r.call:
		earlier.withdraw() // the call is trying again
	case earlier != nil || s.stopped || len(s.peers) >= maxSilent:
		return false
	}
	if s.peers == nil {
		s.peers = map[netip.AddrPort]*request{}
	}
	s.peers[r.call.Remote] = r
	return true
}

// ended keeps a call's request only if the peer has had its time, and said nothing.
func (s *Silence) ended(c *Call, err error) {
	unanswered := errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
	s.removeIf(c.Remote, func(r *request) bool {
		return errors.Is(err, syscall.ECONNREFUSED) || r.call == c && (!unanswered || !r.overdue())
	})
}

func (s *Silence) forget(peer netip.AddrPort) { s.removeIf(peer, func(*request) bool { return true }) }

func (s *Silence) removeIf(peer netip.AddrPort, settled func(*request) bool) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.peers[peer]; r != nil && settled(r) {
		delete(s.peers, peer)
		r.withdraw()
	}
}

// Stop withdraws the requests that are out, and keeps no more.
func (s *Silence) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	for _, r := range s.peers {
		r.withdraw()
	}
}
