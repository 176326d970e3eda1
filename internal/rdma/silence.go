package rdma

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/rdmaconn/rdmaconn/cm"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// silenceMemory is about as long as the kernel goes on repeating a request.
const silenceMemory = time.Minute

// silentPeers spares dials the wait for a peer that has not answered. The request
// that found it silent stays out, and a late answer of any kind clears its name.
type silentPeers struct {
	mu      sync.Mutex
	peers   map[netip.Addr]silence
	stopped bool
}

type silence struct {
	why    error
	forget context.CancelFunc
}

// check returns why a peer is not worth asking, or nil.
func (s *silentPeers) check(peer netip.Addr) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peers[peer].why
}

// remember takes over an unanswered request, whose stream has been given up.
func (s *silentPeers) remember(request *cm.Outgoing, hangUp func() error, why error) {
	peer := request.RemoteAddr().Addr()
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := s.peers[peer]; known || s.stopped {
		go hangUp() //nolint:errcheck // nobody waits for it
		return
	}
	if s.peers == nil {
		s.peers = map[netip.Addr]silence{}
	}
	ctx, forget := context.WithTimeout(context.Background(), silenceMemory)
	s.peers[peer] = silence{fmt.Errorf("as found by an earlier dial: %w", why), forget}

	go func() {
		defer forget()
		_, _ = request.Reply(ctx)
		s.mu.Lock()
		delete(s.peers, peer)
		s.mu.Unlock()
		_ = hangUp() // which turns down a late acceptance, before the peer's Accept sees it
	}()
}

// stop withdraws the requests that are out, and keeps no more.
func (s *silentPeers) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	for _, silence := range s.peers {
		silence.forget()
	}
}

// explainSilence does not blame the peer for a link that is down at our end.
func explainSilence(device *verbs.Device, waited time.Duration) error {
	for port := range verbs.Port(device.Limits().Ports) {
		if state, err := device.QueryPort(port + 1); err != nil || state.Active {
			return fmt.Errorf("after %v: %w", waited, cm.ErrUnreachable)
		}
	}
	return fmt.Errorf("%s: %w", device.Info().Name, verbs.ErrNoPort)
}
