package trunk

import (
	"net/netip"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// listenerRole is the end of a trunk that admits streams to a listener's backlog.
type listenerRole struct {
	*Trunk
	listener *Listener
	queued   list
	// unconfirmed counts the streams that are admitted or ready. They count against the
	// backlog only for this trunk, so a dialler that stalls holds up no other.
	unconfirmed int
	// refused counts the refusals that a reset could still cross.
	refused   int64
	alertness alertness
}

func (t *listenerRole) receive(f frame) error {
	s := t.streams[f.stream]
	switch {
	case f.kind == frameOpen && f.stream == t.lastID+1:
		return t.receiveOpen(f)
	case s == nil && f.kind == frameReset && f.stream <= t.lastID && t.refused > 0:
		t.refused-- // it has crossed our refuse
	case s == nil:
		return f.outOfTurn()
	case f.kind == frameConfirm && s.phase == ready:
		t.confirm(s)
	case f.kind == frameReset, f.kind == frameClose && s.sentFinal:
		if !s.finishing() {
			t.noteOpen(false)
		}
		t.dequeue(s)
		t.receiveFinal(s)
		return t.checkFruitless()
	default:
		return f.outOfTurn()
	}
	return nil
}

// looseSlack is for the loose frames that are no refusals.
const looseSlack = 4

func (t *listenerRole) receiveOpen(f frame) error {
	if t.lastID++; t.count+len(t.out.loose) > t.info.MaxStreams+looseSlack || t.count == t.info.MaxStreams {
		return violation("it opened more than %d streams at once", t.info.MaxStreams)
	}
	t.stayAlert()
	s := t.newStream()
	s.id, s.ownPort, s.peerMappings, t.streams[f.stream] = f.stream, f.port() == ownPort, f.mappings(), s
	switch {
	case t.expired() || t.state != active || t.info.Gate != nil && !t.info.Gate.(ListenerGate).Admits(s.ownPort):
		t.refuse(s, refusedRetired)
	case t.queued.first == nil && t.hasRoom():
		t.admit(s)
	case t.listener.enqueue():
		s.phase = queued
		s.owe(frameQueued)
		t.queued.add(s)
	default:
		t.refuse(s, refusedBusy)
	}
	return t.checkFruitless()
}

func (t *listenerRole) checkFruitless() error {
	if t.fruitless >= maxFruitless {
		return violation("it opened %d streams that it did not confirm", t.fruitless)
	}
	return nil
}

func (t *listenerRole) hasRoom() bool { return t.unconfirmed < maxUnconfirmed && t.listener.hasRoom(t) }

// admit gives a stream its source port.
func (t *listenerRole) admit(s *Stream) {
	var wanted uint16
	if s.ownPort {
		wanted = s.remote.Port()
	}
	lease, why := t.listener.options.Ports.lease(s.remote.Addr(), wanted)
	if why != notRefused {
		t.refuse(s, why)
		return
	}
	s.phase, s.port, s.remote = admitted, lease, netip.AddrPortFrom(s.remote.Addr(), lease.port)
	t.unconfirmed++
	t.listener.expect()
	s.owe(frameReady)
}

// admitQueued reports whether it has admitted or refused any.
func (t *listenerRole) admitQueued() (some bool) {
	for t.state == active && t.queued.first != nil && t.hasRoom() {
		s := t.queued.first
		t.dequeue(s)
		t.admit(s)
		some = true
	}
	return some
}

func (t *listenerRole) dequeue(s *Stream) {
	if t.queued.remove(s) {
		t.listener.dequeue()
	}
}

func (t *listenerRole) refuse(s *Stream, why refusal) {
	t.out.loose = append(t.out.loose, looseFrame{frame: frame{frameRefuse, int(why), s.id}})
	t.noteOpen(false)
	t.refused++
	t.forget(s, nil)
}

func (t *listenerRole) confirm(s *Stream) {
	t.unconfirmed--
	defer t.listener.settle()
	if s.finishing() { // it has crossed our reset
		s.phase = open
		return
	}
	if s.establish(); !t.listener.push(s) {
		s.abandon()
	}
	t.admitQueued()
}

// abandon resets a stream that no program has, or ever will.
func (s *Stream) abandon() {
	s.Shut(socket.Closed)
	s.finish(frameReset)
}

func (t *listenerRole) forgetting(s *Stream) {
	t.stayAlert()
	if t.dequeue(s); s.phase == admitted || s.phase == ready {
		t.unconfirmed--
		t.listener.settle()
		t.admitQueued()
	}
}

// retiring turns away all but the streams whose dials may have succeeded.
func (t *listenerRole) retiring() {
	if t.state == ended {
		return
	}
	t.out.loose = append(t.out.loose, looseFrame{frame: frame{kind: frameRetire}})
	for _, s := range t.streams {
		if !s.finishing() && s.phase != ready && s.phase != open {
			t.refuse(s, refusedRetired)
		}
	}
}

// closing also resets those that the dialler has not confirmed.
func (t *listenerRole) closing() {
	t.retire()
	for _, s := range t.streams {
		if !s.finishing() && s.phase == ready {
			s.abandon()
		}
	}
}

func (t *listenerRole) ending(failure error) {
	t.relax()
	t.listener.remove(t, failure)
}

func (*listenerRole) idleLimit() time.Duration { return 2 * IdleLimit }
