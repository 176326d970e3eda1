package resume

import (
	"fmt"

	"github.com/rdmaconn/rdmaconn/internal/socket"
)

// This file is a model of two carriers, whose every interleaving handover_test.go explores. The
// handover, the offsets and the spill are the real ones. The steps that call them follow move.go,
// control.go, spill.go and placer.go. Devices and TCP are as bad as they may be.

// A scenario says what the ends write, and how much may go wrong.
type scenario struct {
	// scripts are the dialler's and the listener's. Each letter is a frame of one byte, which has
	// its own position as its value. A capital is a WriteAt, and all go to the same address.
	scripts [2]string
	budget  budget
	// spills lets bytes wait in the ring, and a Close send them over TCP as well.
	spills bool
	plant  plant
}

// A budget is how often each thing may yet happen.
type budget struct{ qpFaults, switches, linkLosses, exits uint8 }

// A plant is a fault in the protocol, which the search must find.
type plant uint8

const (
	resumeEarly plant = iota + 1
	resumeLate
	spillLate
	countPlacedFrames
	offsetBeforeQPEnds
	confirmBeforeSwitch
	keyBeforeSwitch
	placeBeforeTaken
)

const dialler, listener = 0, 1

// A state is a value, so that it can be a map's key.
type state struct {
	ends [2]end
	left budget
	// A failure is allowed once TCP has been lost, and a loss after an exit once completions have.
	tcpLost, completionsLost bool
}

type end struct {
	phase       handover
	offsets     frozenOffsets
	spillFrom   offset
	spillBytes  string
	received    uint8
	notReading  bool
	unannounced bool
	generation  uint8
	qp          qpState
	link        linkState
	fate        fate

	// Positions in its script. The peer's device has those up to arrived, the peer's library has
	// polled some, and its trunk has consumed some of those.
	written, posted, arrived, polled, consumed uint8
	taken, confirmed, spilled, copied          uint8
	byDevice                                   uint8 // a bit for each frame that is posted as a plain write
	// records are on their way to the peer, whose kernel has acknowledged the first so many.
	records      records
	acknowledged uint8
	promised     uint8 // what Close would have called delivered, at its exit

	// Its trunk has been handed the peer's script up to next. Memory has the WriteAt that ends there.
	next, memory uint8
	landed       uint8 // a bit for each frame that it has had
}

type qpState uint8

const (
	qpWorking qpState = iota
	qpStopping
	qpEnded
)

type linkState uint8

const (
	linkWorking linkState = iota
	linkCut               // the records that its kernel has can still be read
	linkGone
)

type fate uint8

const (
	running fate = iota
	failed
	exited
)

// records has three bytes for each: its kind, an offset, and a byte of the script.
type records string

const modelRecord = 3

func (r records) count() uint8 { return uint8(len(r) / modelRecord) }

type frozenOffsets struct {
	skipped, pending, spilled uint8
	placed                    string // where each begins
}

func (e *end) withOffsets(use func(*offsets)) {
	f := &e.offsets
	o := offsets{skipped: socket.Position(f.skipped), pending: socket.Position(f.pending), spilled: socket.Position(f.spilled)}
	for _, from := range []byte(f.placed) {
		o.placed = append(o.placed, span{socket.Position(from), socket.Position(from) + 1})
	}
	use(&o)
	var placed []byte
	for _, frame := range o.placed[o.first:] {
		placed = append(placed, byte(frame.from))
	}
	*f = frozenOffsets{uint8(o.skipped), uint8(o.pending), uint8(o.spilled), string(placed)}
}

func (e *end) withSpill(use func(*spill)) {
	s := spill{e.spillFrom, []byte(e.spillBytes)}
	use(&s)
	e.spillFrom, e.spillBytes = s.from, string(s.bytes)
}

// A turn is one end's step, from a copy of the state.
type turn struct {
	*scenario
	state
	side     int
	me, peer *end
	fault    error
}

func (t *turn) faultf(format string, values ...any) {
	if t.fault == nil {
		t.fault = fmt.Errorf(format, values...)
	}
}

// A step is optional if a run may end without it.
type step struct {
	name     string
	optional bool
	can      func(*turn) bool
	do       func(*turn)
}

var steps = []step{
	{"writes", false, (*turn).canWrite, (*turn).write},
	{"posts", false, func(t *turn) bool { return t.me.sendsOnQP() && t.me.posted < t.me.written }, func(t *turn) { t.me.posted++ }},
	// The sender's QP may have ended long since.
	{"has a packet arrive", false, func(t *turn) bool { return t.me.qp != qpEnded && t.peer.arrived < t.peer.posted }, (*turn).arrive},
	{"polls", false, func(t *turn) bool { return t.me.qp != qpEnded && t.peer.polled < t.peer.arrived }, (*turn).poll},
	{"gets credits", false, func(t *turn) bool { return t.me.sendsOnQP() && t.me.taken < t.me.polled }, func(t *turn) { t.me.taken = t.me.polled }},
	{"reads a record", false, func(t *turn) bool { return t.me.link != linkGone && t.peer.records != "" }, (*turn).read},
	{"acknowledges a record", true, (*turn).canAcknowledge, (*turn).acknowledge},
	{"sees TCP end", false, func(t *turn) bool { return t.me.link == linkCut && t.peer.records == "" }, (*turn).linkEnded},
	{"sees its peer hang up", false, func(t *turn) bool { return t.me.qp == qpWorking && t.peer.fate != running }, func(t *turn) { t.me.stopQP() }},
	{"ends its QP", false, func(t *turn) bool { return t.me.qp == qpStopping }, func(t *turn) { t.poll(); t.endQP() }},
	{"ends its QP, and loses completions", true, func(t *turn) bool { return t.me.qp == qpStopping && t.peer.polled < t.peer.arrived },
		func(t *turn) { t.completionsLost = true; t.endQP() }},
	{"spills", true, (*turn).canSpill, (*turn).spill},
	{"seeks", true, func(t *turn) bool {
		return t.side == dialler && t.left.switches > 0 && t.me.phase.onTCP() && !t.seeking()
	},
		func(t *turn) { t.left.switches--; t.send(recordSeek, 0, 0) }},
	{"dials TCP again", true, (*turn).canRedial, (*turn).redial},

	{"has its QP fail", true, func(t *turn) bool { return t.left.qpFaults > 0 && t.me.qp == qpWorking }, func(t *turn) { t.left.qpFaults--; t.me.stopQP() }},
	{"has TCP reset", true, func(t *turn) bool { return t.side == dialler && t.left.linkLosses > 0 && t.me.link == linkWorking },
		func(t *turn) { t.left.linkLosses--; t.cutLink() }},
	{"closes and exits", true, func(t *turn) bool { return t.left.exits > 0 }, (*turn).exit},
}

func (e *end) sendsOnQP() bool { return e.phase.out == onQP && e.qp == qpWorking }

func (e *end) stopQP() { e.qp = max(e.qp, qpStopping) }

func isPlaced(script string, at uint8) bool { return script[at] <= 'Z' }

// The sender.

// hasKey is true as soon as the peer could have sent one.
func (t *turn) hasKey() bool {
	early := t.peer.phase.in == switching && t.plant != keyBeforeSwitch
	return t.me.phase.out == onQP && t.peer.generation == t.me.generation && !early
}

func (t *turn) placesNext() bool { return isPlaced(t.scripts[t.side], t.me.written) && t.hasKey() }

func (t *turn) canWrite() bool {
	me := t.me
	if int(me.written) == len(t.scripts[t.side]) {
		return false
	}
	return !t.placesNext() || me.qp == qpWorking && me.posted == me.written && (me.copied <= me.taken || t.plant == placeBeforeTaken)
}

func (t *turn) write() {
	me, at, places := t.me, t.me.written, t.placesNext()
	if me.written++; places {
		me.posted, me.byDevice = me.written, me.byDevice|1<<at
		if t.plant != countPlacedFrames {
			me.withOffsets(func(o *offsets) {
				o.place(span{socket.Position(at), socket.Position(at) + 1}, socket.Position(me.taken))
			})
		}
		return
	}
	if isPlaced(t.scripts[t.side], at) {
		me.copied = me.written
	}
	if me.phase.out == onTCP {
		t.send(recordData, 0, at)
	} else if me.sendsOnQP() && !t.spills {
		me.posted = me.written
	}
}

func (t *turn) send(kind recordKind, at offset, value uint8) {
	if t.me.link == linkWorking {
		t.me.records += records([]byte{byte(kind), byte(at), value})
	}
}

// confirmedAtMost is Carrier.Confirmed, when every completion has come.
func (t *turn) confirmedAtMost() uint8 {
	if me := t.me; me.phase.out != onTCP && (!me.unannounced || t.plant == confirmBeforeSwitch) {
		return max(me.confirmed, me.arrived)
	}
	return t.me.confirmed
}

func (t *turn) canSpill() bool {
	me := t.me
	return t.spills && me.link == linkWorking && me.phase.out == onQP && t.confirmedAtMost() >= me.posted && max(me.posted, me.spilled) < me.written
}

func (t *turn) spill() {
	me := t.me
	me.withOffsets(func(o *offsets) {
		for at := max(me.posted, me.spilled); at < me.written; at++ {
			from := o.of(socket.Position(at))
			if t.plant == spillLate {
				from++
			}
			t.send(recordSpill, from, at)
		}
		o.spilled, me.spilled = socket.Position(me.written), me.written
	})
}

// The receiver.

func (t *turn) arrive() {
	at := t.peer.arrived
	if t.peer.arrived++; t.peer.byDevice&(1<<at) != 0 {
		t.me.memory, t.me.landed = at+1, t.me.landed|1<<at
	}
}

func (t *turn) poll() {
	t.peer.polled = t.peer.arrived
	t.consume()
}

func (t *turn) consume() {
	if t.me.notReading {
		return
	}
	for peer := t.peer; peer.consumed < peer.polled; peer.consumed++ {
		if peer.byDevice&(1<<peer.consumed) == 0 {
			t.handOver(peer.consumed)
		}
	}
	t.me.withSpill(func(s *spill) {
		if len(s.bytes) > 0 {
			s.dropBefore(offset(t.me.received))
		}
	})
}

// handOver gives the trunk a frame.
func (t *turn) handOver(at uint8) {
	me, script := t.me, t.scripts[1-t.side]
	if at < me.next {
		t.faultf("%c is repeated", script[at])
	}
	me.received, me.next, me.landed = me.received+1, at+1, me.landed|1<<at
	if isPlaced(script, at) {
		me.memory = at + 1
	}
	if !t.has(at + 1) {
		t.faultf("%c has come, but a frame before it is lost or has been written over", script[at])
	}
}

// has reports whether the program has the peer's script up to a position, with the last WriteAt
// of those in memory, or a later one.
func (t *turn) has(upTo uint8) bool {
	for at := range upTo {
		if t.me.landed&(1<<at) == 0 || isPlaced(t.scripts[1-t.side], at) && t.me.memory <= at {
			return false
		}
	}
	return true
}

func (t *turn) takeSpill() {
	t.consume()
	t.me.notReading = true
	t.me.withSpill(func(s *spill) {
		for _, at := range s.take(offset(t.me.received)) {
			t.handOver(at)
		}
	})
}

// A move.

// endQP tells the carrier, unless that has yet to switch to this QP.
func (t *turn) endQP() {
	if t.me.qp = qpEnded; t.me.phase.out == onQP {
		t.qpEnded()
	}
}

func (t *turn) qpEnded() {
	if t.me.link == linkGone {
		t.finish()
		return
	}
	t.me.phase.stop()
	t.send(recordStop, 0, 0)
	t.resumeIfDue()
}

func (t *turn) resumeIfDue() {
	if !t.me.phase.resume() {
		return
	}
	t.takeSpill()
	at := offset(t.me.received)
	if t.plant == resumeLate {
		at++
	} else if t.plant == resumeEarly && at > 0 {
		at--
	}
	t.send(recordResume, at, 0)
}

func (t *turn) read() {
	if t.peer.acknowledged == 0 {
		t.acknowledge()
	}
	me, r := t.me, t.peer.records
	kind, at, value := recordKind(r[0]), offset(r[1]), r[2]
	t.peer.records, t.peer.acknowledged = r[modelRecord:], t.peer.acknowledged-1
	if !me.phase.receive(kind) {
		t.faultf("%s is out of turn in %v", recordKinds[kind].name, me.phase)
		return
	}
	switch kind {
	case recordData:
		t.handOver(value)
	case recordSpill:
		me.withSpill(func(s *spill) { t.check(s.add(at, []byte{value}, offset(me.received))) })
	case recordStop:
		if me.stopQP(); t.plant == offsetBeforeQPEnds && me.phase.out == onQP {
			t.qpEnded()
		}
		t.resumeIfDue()
	case recordResume:
		t.resumeAt(at)
	case recordSeek: // the new QP is connected and proved at once, and can fail from now on
		me.qp, t.peer.qp = qpWorking, qpWorking
		t.send(recordOffer, 0, 0)
		t.send(recordJoined, 0, 0)
	case recordJoined:
		me.phase.switchFirst()
		t.switchOut()
	case recordSwitch:
		if t.side == listener {
			t.switchOut()
		}
		me.notReading = false
		t.consume()
	}
}

func (t *turn) check(err error) {
	if err != nil {
		t.faultf("%w", err)
	}
}

func (t *turn) resumeAt(received offset) {
	me := t.me
	me.withOffsets(func(o *offsets) {
		at, err := o.resumeAt(received, socket.Position(me.taken), socket.Position(me.posted))
		t.check(err)
		me.confirmed, me.unannounced = uint8(at), false
	})
	if t.peer.qp != qpEnded && me.arrived < me.posted {
		t.faultf("a late packet can still land behind its replay")
	}
	for at := me.confirmed; at < me.written; at++ {
		t.send(recordData, 0, at)
	}
	me.forgetQP()
}

// forgetQP leaves nothing to arrive. A new QP begins behind all that is written.
func (e *end) forgetQP() {
	e.posted, e.arrived, e.polled, e.consumed, e.taken = e.written, e.written, e.written, e.written, e.written
	e.byDevice, e.spilled, e.copied = 0, 0, 0
}

func (t *turn) seeking() bool {
	for r := t.me.records + t.peer.records; r != ""; r = r[modelRecord:] {
		if kind := recordKind(r[0]); kind == recordSeek || kind == recordJoined {
			return true
		}
	}
	return false
}

func (t *turn) switchOut() {
	me := t.me
	t.send(recordSwitch, 0, 0)
	me.forgetQP()
	if me.generation, me.unannounced = me.generation+1, true; me.qp == qpEnded {
		t.qpEnded()
	}
}

// TCP, and the end.

// canAcknowledge leaves that to read, unless something could come between the two.
func (t *turn) canAcknowledge() bool {
	return t.left.exits+t.left.linkLosses > 0 && t.peer.acknowledged < t.peer.records.count()
}

func (t *turn) acknowledge() {
	peer := t.peer
	r := peer.records[peer.acknowledged*modelRecord:]
	switch peer.acknowledged++; recordKind(r[0]) {
	case recordData, recordSpill:
		peer.confirmed = max(peer.confirmed, r[2]+1)
	case recordSwitch:
		peer.unannounced = false
	}
}

func (t *turn) cutLink() {
	t.tcpLost = true
	for _, e := range []*end{t.me, t.peer} {
		e.records, e.link = e.records[:e.acknowledged*modelRecord], max(e.link, linkCut)
	}
}

func (t *turn) linkEnded() {
	switch me := t.me; {
	case me.phase.out != onQP:
		t.finish()
	case !me.phase.onQP() || me.unannounced:
		me.stopQP()
	}
	t.me.link = linkGone
}

// canRedial knows that the proof goes over the QP, behind all that was written.
func (t *turn) canRedial() bool {
	idle := func(e *end) bool {
		return e.fate == running && e.link == linkGone && e.qp == qpWorking && e.consumed == e.written
	}
	return t.side == dialler && idle(t.me) && idle(t.peer)
}

func (t *turn) redial() {
	t.me.link, t.peer.link, t.me.spilled, t.peer.spilled, t.tcpLost = linkWorking, linkWorking, 0, 0, false
}

func (t *turn) finish() {
	if !t.me.notReading {
		t.takeSpill()
	}
	if t.me.fate = failed; !t.tcpLost {
		t.faultf("the trunk has failed, though TCP works")
	}
}

func (t *turn) exit() {
	t.left.exits--
	t.me.promised, t.me.fate = t.confirmedAtMost(), exited
	t.cutLink()
}

// atRest is for a state in which nothing more need happen.
func (t *turn) atRest() {
	script := t.scripts[1-t.side]
	switch {
	case t.me.fate == exited:
	case !t.has(t.peer.promised) && !t.completionsLost:
		t.faultf("Close has returned nil for %q, of which some is lost", script[:t.peer.promised])
	case t.me.fate == failed:
	case t.peer.fate != running:
		t.faultf("it does not notice that its peer has gone")
	case !t.has(uint8(len(script))):
		t.faultf("%q never arrives", script)
	case t.confirmedAtMost() < t.me.written:
		t.faultf("Drain never returns")
	}
}
