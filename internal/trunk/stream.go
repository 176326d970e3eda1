package trunk

import (
	"net/netip"
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/counters"
	"github.com/rdmaconn/rdmaconn/internal/poller"
	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// A Stream is one connection on a trunk, whose lock guards it. Programs reach it through
// protocol.go, and the peer through receive.go.
type Stream struct {
	*socket.Socket
	trunk         *Trunk
	local, remote netip.AddrPort
	id            streamID // 0 until its open is sent
	links         [listKinds]links

	phase   phase
	ownPort bool    // it asks for the carrier's source port
	refusal refusal // the listener's
	port    *portLease
	// owes has the control frames that are yet to be sent. They are flags, so a peer
	// that asks faster than it listens makes nothing grow.
	owes                frameSet
	writeShut           bool // the EOF has been owed
	endSent             bool // the EOF or the final frame is in the carrier
	sentFinal, gotFinal bool
	forgotten           bool

	credit    int // what the peer's window has room for
	burst     int // what it may still write out of turn
	overdrawn bool
	written   uint64
	placed    uint64 // by WriteAt
	// lastData is where its latest data ends in the carrier. lastFrame counts the EOF and the
	// final frame too.
	lastData, lastFrame socket.Position

	window   window
	unread   socket.Buffer
	peeked   int // how many of those a peeker has seen
	received uint64
	awake    bool  // its reader is one that the cork waits for
	grace    uint8 // how many more offers may be left for the reader

	mappings     *mappings // nil until either end maps a buffer
	peerMappings int
	keepAlive    *keepAlive // nil until the program changes it

	smallFrames, largeFrames uint64
	batches, lastBatch       uint64
	stall                    counters.StallClock

	// These need no lock.
	policies  [2]poller.Policy // by socket.Direction; each is the blocked caller's
	streaming atomic.Bool      // the latest data frame was a large one
	socket.Bounces
}

// A phase is how far a stream's opening has come.
type phase uint8

const (
	opening phase = iota
	// queued waits for room in the backlog.
	queued
	// admitted is the listener's: it has room, and ready is owed.
	admitted
	ready
	open
)

type frameSet uint16

func (set frameSet) has(kind frameType) bool { return set&(1<<kind) != 0 }

func (t *Trunk) newStream() *Stream {
	s := &Stream{trunk: t, local: t.info.Local, remote: t.info.Remote, credit: initialWindow, window: newWindow(t.options.Window)}
	s.Socket = socket.NewShared(protocol{s}, t.mu, t.info.Peers, t.info.Peer)
	t.count++
	return s
}

// establish follows the confirm.
func (s *Stream) establish() {
	s.phase = open
	s.trunk.noteOpen(true)
	if s.Establish(); s.window.owed > 0 {
		s.owe(frameWindow)
	}
}

// owe has a control frame sent as soon as there is room.
func (s *Stream) owe(kind frameType) {
	if !s.finishing() {
		s.owes |= 1 << kind
		s.trunk.out.owing.add(s)
	}
}

// settle says that a frame is no longer owed.
func (s *Stream) settle(kind frameType) {
	if s.owes &^= 1 << kind; s.owes == 0 {
		s.trunk.out.owing.remove(s)
	}
}

// finish has the final frame sent, in place of all that is owed.
func (s *Stream) finish(kind frameType) {
	if !s.finishing() {
		s.owes = 1 << kind
		s.trunk.out.owing.remove(s)
		s.trunk.out.ending.add(s)
	}
}

// finishing reports whether the stream sends no more than its final frame.
func (s *Stream) finishing() bool {
	return s.sentFinal || s.forgotten || s.owes.has(frameClose) || s.owes.has(frameReset)
}

// consumed says that unread bytes have been read or dropped.
func (s *Stream) consumed(n int) {
	if s.finishing() {
		s.giveBack()
	} else if s.window.consume(n); s.window.grantDue() && !s.PeerEOF() {
		s.owe(frameWindow)
	}
}

// giveBack frees what a stream that takes no more bytes can do without.
func (s *Stream) giveBack() {
	s.window.chargeAtMost(s.unread.Len())
	// A server knows a connection by its addresses, for as long as it has it open.
	if s.port != nil && s.forgotten && (s.Is(socket.Closed) || s.phase != open) {
		s.port.release()
		s.port = nil
	}
}

// LocalAddr returns the address of this end.
func (s *Stream) LocalAddr() netip.AddrPort { return s.local }

// RemoteAddr returns the address of the peer.
func (s *Stream) RemoteAddr() netip.AddrPort { return s.remote }

// Route says what carries the stream.
func (s *Stream) Route() counters.Route {
	route, _ := s.trunk.info.Where()
	return route
}

// OnTCP returns why the stream's trunk is on its control connection, or nil.
func (s *Stream) OnTCP() (reason error) {
	_, reason = s.trunk.info.Where()
	return reason
}

// Trunk says which the stream is on.
func (s *Stream) Trunk() counters.Trunk {
	trunk := counters.Trunk{ID: s.trunk.id}
	if moves := s.trunk.info.Moves; moves != nil {
		trunk.Moves = moves()
	}
	return trunk
}

// Carrier returns that of the stream's trunk.
func (s *Stream) Carrier() Carrier { return s.trunk.carrier }

// Overdraw lets a layer above send its last few bytes, though the peer is not reading, or
// is stopped. They wait for no turn, and may take what is spare of the carrier's reserve.
func (s *Stream) Overdraw() {
	s.Lock()
	defer s.ProgressAndUnlock()
	s.overdrawn = true
	s.WakeWriter()
}

// SetReadBuffer implements netconn.Tunable.
func (s *Stream) SetReadBuffer(bytes int) {
	s.Lock()
	defer s.ProgressAndUnlock()
	if !s.finishing() && s.window.fix(bytes) && !s.PeerEOF() {
		s.owe(frameWindow)
	}
}

// allowance is how much Write may still take.
func (s *Stream) allowance() int {
	if s.overdrawn {
		return s.credit + overdraft
	}
	return s.credit
}

// Counters returns a snapshot, in which the registered memory includes all of the trunk's.
// It also works after Close.
func (s *Stream) Counters() counters.Counters {
	s.Lock()
	defer s.Unlock()
	c := s.counters()
	if placer := s.trunk.info.Placer; placer != nil && !s.forgotten {
		if c.Registered = placer.Registered(); s.mappings != nil {
			c.Registered += s.mappings.registered()
		}
	}
	return c
}

func (s *Stream) counters() counters.Counters {
	return counters.Counters{
		BytesSent: s.written + s.placed, BytesReceived: s.received, InlineSends: s.smallFrames, RDMAWrites: s.largeFrames,
		Doorbells: s.batches, CreditStall: s.stall.Read(),
	}
}
