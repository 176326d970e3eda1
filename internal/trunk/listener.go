package trunk

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
)

// A Listener takes the streams of many trunks into one backlog.
type Listener struct {
	options Options
	broken  func(netip.AddrPort, error)

	mu      sync.Mutex // comes after a trunk's lock
	arrived sync.Cond
	// A retired listener takes no trunks or dials, and a closed one has no backlog either.
	retired, closed bool
	// expected counts the streams that may yet be confirmed.
	expected int

	trunks  map[*listenerRole]bool // and whether each is in blocked
	backlog []*Stream
	blocked []*listenerRole // have streams that wait for room in the backlog
	queued  int             // such streams
}

// NewListener returns one that has no trunks yet. Broken is told of each that ends because
// its dialler has broken the protocol.
func NewListener(options Options, broken func(peer netip.AddrPort, err error)) *Listener {
	if options.Ports == nil {
		options.Ports = new(Ports)
	}
	l := &Listener{options: options, broken: broken, trunks: map[*listenerRole]bool{}}
	l.arrived.L = &l.mu
	return l
}

var errTooManyTrunks = fmt.Errorf("%w: the listener has as many trunks as it takes", syscall.ECONNREFUSED)

// Serve takes a carrier over, unless it fails. It calls answer once the trunk has its place,
// for the last message of the handshake.
func (l *Listener) Serve(carrier Carrier, answer func()) error {
	t := &listenerRole{Trunk: newTrunk(carrier, l.options), listener: l, queued: list{kind: queuedList}}
	t.role = t
	if err := l.add(t); err != nil {
		return err
	}
	answer()
	t.start()
	return nil
}

func (l *Listener) add(t *listenerRole) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.retired:
		return errTrunkLost
	case len(l.trunks) == cmp.Or(l.options.MaxTrunks, maxTrunks):
		return errTooManyTrunks
	}
	l.trunks[t] = false
	return nil
}

func (l *Listener) remove(t *listenerRole, failure error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.trunks[t] {
		l.blocked = slices.DeleteFunc(l.blocked, func(other *listenerRole) bool { return other == t })
	}
	if delete(l.trunks, t); isViolation(failure) {
		go l.broken(t.info.Remote, failure) // it is the program's, and the trunk's lock is held
	}
}

// hasRoom has a trunk that finds none asked again after an Accept.
func (l *Listener) hasRoom(t *listenerRole) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.backlog)+t.unconfirmed < maxBacklog {
		return true
	}
	if !l.trunks[t] {
		l.trunks[t], l.blocked = true, append(l.blocked, t)
	}
	return false
}

// enqueue reports whether one more stream may wait for room.
func (l *Listener) enqueue() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.queued == maxQueued {
		return false
	}
	l.queued++
	return true
}

func (l *Listener) dequeue() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queued--
}

func (l *Listener) expect() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expected++
}

// settle follows expect, once the stream is in the backlog or never will be.
func (l *Listener) settle() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.expected--; l.expected == 0 && l.retired {
		l.arrived.Broadcast()
	}
}

// push reports false if the listener has closed.
func (l *Listener) push(s *Stream) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.backlog = append(l.backlog, s)
		l.arrived.Signal()
	}
	return !l.closed
}

// Accept returns the next stream that its dialler has confirmed, or net.ErrClosed.
func (l *Listener) Accept() (*Stream, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.backlog) == 0 {
		if l.closed || l.retired && l.expected == 0 {
			return nil, net.ErrClosed
		}
		l.arrived.Wait()
	}
	s := l.backlog[0]
	l.backlog[0], l.backlog = nil, l.backlog[1:]
	l.offerRoom()
	return s, nil
}

// offerRoom gives the place to the trunk that has waited longest. If no further Accept is
// certain to follow, all get their chance. It lets go of the lock meanwhile.
func (l *Listener) offerRoom() {
	for turns, taken := len(l.blocked), false; turns > 0 && len(l.blocked) > 0 && (!taken || len(l.backlog) == 0); turns-- {
		t := l.blocked[0]
		l.trunks[t], l.blocked[0], l.blocked = false, nil, l.blocked[1:]
		l.mu.Unlock()
		t.mu.Lock()
		taken = t.admitQueued()
		t.progress()
		t.mu.Unlock()
		l.mu.Lock()
	}
}

// Retire refuses further dials. Accept gives the streams of those that have succeeded, or are
// about to, and then fails.
func (l *Listener) Retire() {
	l.expect() // a trunk admits streams until its turn comes
	defer l.settle()
	l.retireTrunks((*listenerRole).retire)
}

// Close resets the streams that have not been accepted. The others go on, and each trunk
// hangs up after its last.
func (l *Listener) Close() {
	l.mu.Lock()
	backlog := l.backlog
	l.retired, l.closed, l.backlog = true, true, nil
	l.arrived.Broadcast()
	l.mu.Unlock()

	l.retireTrunks((*listenerRole).closing)
	for _, s := range backlog {
		s.Reset()
	}
}

func (l *Listener) retireTrunks(retire func(*listenerRole)) {
	l.mu.Lock()
	trunks := slices.Collect(maps.Keys(l.trunks))
	l.retired = true
	l.mu.Unlock()

	for _, t := range trunks {
		t.mu.Lock()
		retire(t)
		t.progress()
		t.mu.Unlock()
	}
}
