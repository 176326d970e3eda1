package resume

// A handover is where each direction of a carrier is, at one end.
//
// The control connection keeps its records in order, so no attempt needs a number: each record
// has one place in this cycle, whichever end begins and whatever fails meanwhile.
//
//	out  onQP → our QP has ended; send stop → stopped → the peer's resume → onTCP → send switch → onQP
//	in   onQP → the peer's stop → stopped → our QP has ended; send resume → onTCP → the peer's switch → onQP
//
// An end tells its offset only when nothing can change that any more: its own QP is stopped,
// and the peer's stop has followed the last bytes that were spilled. The dialler switches first.
type handover struct{ out, in phase }

type phase uint8

const (
	onQP phase = iota
	stopped
	onTCP
	// switching is onTCP, for the dialler's inbound direction once it has sent its switch.
	switching
)

// onQP reports whether the control connection could be lost with no harm.
func (h *handover) onQP() bool  { return *h == handover{onQP, onQP} }
func (h *handover) onTCP() bool { return *h == handover{onTCP, onTCP} }

// stop follows the end of the QP.
func (h *handover) stop() { h.out = stopped }

// resume reports whether to send our offset now.
func (h *handover) resume() bool {
	due := *h == handover{stopped, stopped}
	if due {
		h.in = onTCP
	}
	return due
}

// switchFirst is the dialler's move to a new QP.
func (h *handover) switchFirst() { *h = handover{onQP, switching} }

// receive reports false for a record that is out of turn. The listener answers a switch with
// its own, and so moves both directions at once.
func (h *handover) receive(kind recordKind) bool {
	switch {
	case kind == recordSpill:
		return h.in == onQP
	case kind == recordData:
		return h.onTCP() || h.in == switching
	case kind == recordSeek, kind == recordOffer, kind == recordJoined:
		return h.onTCP()
	case kind == recordStop && h.in == onQP:
		h.in = stopped
	case kind == recordResume && *h == handover{stopped, onTCP}:
		h.out = onTCP
	case kind == recordSwitch && h.in == switching:
		h.in = onQP
	case kind == recordSwitch && h.onTCP():
		*h = handover{onQP, onQP}
	default:
		return kind == recordPing || kind == recordPong
	}
	return true
}
