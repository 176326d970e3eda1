// Package trunk carries many streams over one carrier, an ordered byte stream.
// docs/reference/protocol.md has the frames, and the states of a stream.
//
// Write takes only what the peer has granted room for and the carrier can take at once.
// So a trunk holds no written bytes, and always reads its carrier: a stalled reader holds
// up nobody, and Close never waits for the peer's program.
//
// A trunk has no goroutine. Writers put their own frames in the carrier (send.go), and
// whoever polls the carrier hands frames to their streams (receive.go).
//
// One lock, the carrier's, guards it, the trunk and all the streams. The locks of a
// Listener and a Dialer come after it.
package trunk

import (
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmaconn/rdmaconn/internal/counters"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// Options are one end's settings. The ends need not agree.
type Options struct {
	// Window fixes each stream's, within the protocol's range. If it is 0, windows follow
	// the traffic.
	Window int
	// Lifetime, unless it is 0, is how long a trunk takes new streams.
	Lifetime time.Duration
	// IdleLimit, unless it is 0, replaces that constant for a dialler.
	IdleLimit time.Duration
	// FirstIdleLimit, unless it is 0, replaces that for a trunk that has had just one stream.
	FirstIdleLimit time.Duration
	// KeepAlive is what the carrier keeps to, and a stream's own starts from. It is zero where no host can vanish.
	KeepAlive net.KeepAliveConfig
	// MaxTrunks, unless it is 0, replaces a listener's usual limit.
	MaxTrunks int
	// Mappings is how many buffers the peer of each stream can have mapped at once.
	Mappings int
	// Ports may be shared by the listeners of one address. If it is nil, a listener has its own.
	Ports *Ports
}

// A Trunk is one end of a carrier, and the streams on it.
type Trunk struct {
	// These do not change.
	id      uint64
	mu      *sync.Mutex
	carrier Carrier
	info    Info
	options Options
	role    role
	made    time.Time
	// rekeying is held while a mapping is being registered again. It comes before mu.
	rekeying sync.Mutex

	state state
	// streams has those that the peer knows of, until both ends have sent their final frames.
	streams map[streamID]*Stream
	// count adds those whose open is still to be sent.
	count  int
	lastID streamID
	// fruitless counts the opens that came to nothing, less one for each that did.
	fruitless int
	idle      *time.Timer

	out  outbound
	in   inbound
	load load
	// wokeCaller says that a small frame has gone to a blocked reader. It needs no lock.
	wokeCaller atomic.Bool

	ended   counters.Counters // of the streams that are forgotten
	started int
}

type state uint8

const (
	active state = iota
	// retired takes no new streams, and hangs up when it has none.
	retired
	ended
)

// A role is what only the dialler's or the listener's end does. Its methods need the lock.
type role interface {
	// receive takes in a frame that only the other end may send.
	receive(frame) error
	// forgetting precedes a stream's removal.
	forgetting(*Stream)
	// retiring says that the trunk has left the state active.
	retiring()
	// ending says that the trunk has ended, with the cause if it has failed.
	ending(failure error)
	idleLimit() time.Duration
}

var lastTrunkID atomic.Uint64

func newTrunk(carrier Carrier, options Options) *Trunk {
	t := &Trunk{
		id: lastTrunkID.Add(1), mu: carrier.Mutex(), carrier: carrier, info: carrier.Info(), options: options, made: time.Now(),
		streams: map[streamID]*Stream{},
	}
	t.info.MaxStreams = min(t.info.MaxStreams, MaxStreams)
	if t.info.Peers == nil {
		t.info.Peers = new(socket.Peers)
	}
	if route := t.info.Route; t.info.Where == nil {
		t.info.Where = func() (counters.Route, error) { return route, nil }
	}
	t.out.init()
	if t.info.Gate != nil {
		t.info.Gate.Bind(t.sendNote)
	}
	return t
}

// start follows the choice of a role.
func (t *Trunk) start() {
	if t.counted() {
		counters.Register(t)
	}
	t.mu.Lock()
	if t.state != ended {
		t.noteEmpty()
	}
	t.mu.Unlock()
	t.carrier.Start(handler{t})
}

// handler is a trunk as its carrier sees it.
type handler struct{ *Trunk }

func (t handler) Ready() {
	t.receive(nil, false)
	t.progress()
}

func (t handler) Offer() {
	t.receive(nil, true)
	t.progress()
}

func (t handler) Failed(cause error) { t.end(cause) }

func (t handler) Unanswered() {
	if t.state != active {
		return
	}
	t.retire()
	for _, s := range t.streams {
		if s.phase == opening {
			s.finish(frameReset)
			s.Reader.Wake()
		}
	}
	t.progress()
}

func (t handler) Released() {
	if t.counted() {
		counters.Unregister(t.Trunk)
	}
}

func (t *Trunk) counted() bool { return t.info.Route != counters.Route{} }

func (t *Trunk) expired() bool {
	return t.options.Lifetime > 0 && time.Since(t.made) >= t.options.Lifetime
}

// retire has the next progress hang up, once there are no streams.
func (t *Trunk) retire() {
	if t.state == active {
		t.state = retired
		t.role.retiring()
	}
}

func (t *Trunk) noteEmpty() {
	if t.idle == nil {
		t.idle = time.AfterFunc(t.role.idleLimit(), t.retireIfEmpty)
	} else {
		t.idle.Reset(t.role.idleLimit())
	}
}

func (t *Trunk) retireIfEmpty() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.count == 0 {
		t.retire()
		t.progress()
	}
}

// end hangs up. Streams keep the bytes that have arrived.
func (t *Trunk) end(failure error) {
	if t.state == ended {
		return
	}
	wasActive := t.state == active
	if t.state = ended; wasActive {
		t.role.retiring()
	}
	for _, s := range t.streams {
		t.forget(s, failure)
	}
	for t.out.owing.first != nil { // only those that were never opened are left
		t.forget(t.out.owing.first, failure)
	}
	if t.idle != nil {
		t.idle.Stop()
	}
	if t.info.Gate != nil {
		t.info.Gate.Close()
	}
	t.role.ending(failure)
	t.carrier.Close()
}

// forget ends a stream, with the cause unless it has ended in good order.
func (t *Trunk) forget(s *Stream, failure error) {
	t.role.forgetting(s)
	t.out.remove(s)
	if t.in.stream == s {
		t.in.stream = nil
	}
	delete(t.streams, s.id)
	s.forgotten = true
	s.stall.Note(false)
	if s.keepAlive != nil {
		s.keepAlive.timer.Stop()
	}
	if s.mappings != nil {
		s.mappings.vacateAll()
	}
	t.ended.Add(s.counters())
	s.End(failure)
	s.giveBack()
	if t.count--; t.count == 0 && t.state == active {
		t.noteEmpty()
	}
}

// noteOpen counts an open whose outcome is known.
func (t *Trunk) noteOpen(confirmed bool) {
	if confirmed {
		t.started++
		t.fruitless = max(0, t.fruitless-1)
	} else {
		t.fruitless++
	}
}

// Route implements counters.Source.
func (t *Trunk) Route() counters.Route { return t.info.Route }

// Total implements counters.Source. It lets traffic pass between streams. One that ends meanwhile
// keeps its counts, and is not yet in the copy of ended, so it is counted once.
func (t *Trunk) Total() counters.Total {
	t.mu.Lock()
	total, doorbells := counters.Total{Counters: t.ended, Started: t.started}, t.out.batches
	streams := slices.AppendSeq(make([]*Stream, 0, len(t.streams)), maps.Values(t.streams))
	t.mu.Unlock()
	for _, s := range streams {
		t.mu.Lock()
		if total.Add(s.counters()); s.phase == open {
			total.Open++
		}
		t.mu.Unlock()
	}
	total.Doorbells = doorbells // a stream counts each that it has had a share in
	return total
}
