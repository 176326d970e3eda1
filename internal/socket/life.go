package socket

import "time"

// This file is a connection's life cycle. The socket's lock guards it, and all of these
// methods need that. A Protocol calls them to say what has happened.
//
// The end that closes sends a goodbye after its data, and stops when that is
// acknowledged. The other end stops when the first hangs up.
//
//	Connecting → Established → Closing → (Aborting) → AwaitingAck → Stopping → Released
//	                  └──────→ Disconnected ──────────────────────────┘
//
// Reset and a peer's violation lead straight to Aborting, and a failure to Stopping.

// A State is how far a connection is on its way from handshake to release.
type State uint8

// The states, in the order in which they are passed.
const (
	// Connecting sends nothing, and only notes a failure.
	Connecting State = iota
	// Established lasts through half-closes.
	Established
	// Closing follows Close: the written bytes are on their way, and a goodbye is due.
	Closing
	// Aborting has a reset due in place of the goodbye.
	Aborting
	// AwaitingAck sends nothing more, and waits for its last message to be acknowledged.
	AwaitingAck
	// Disconnected has had the peer's goodbye, and waits for it to hang up.
	Disconnected
	// Stopping is giving up what carries the connection. Messages may still come in.
	Stopping
	// Released keeps only the unread bytes and the outcome.
	Released
)

// How long the end of a connection takes. Written bytes have no limit: only the protocol's
// keep-alive gives up on them.
const (
	// LingerLimit is for a goodbye that has been sent, and that nothing will acknowledge.
	LingerLimit = time.Minute
	// HangUpWait is how long a connection stays up for the sake of a last message, which
	// is acknowledged only while both ends are. It covers two retransmissions at the
	// slowest usual timeout.
	HangUpWait = 5 * time.Second
)

// Package net's keep-alive: the time between probes of an idle peer, and how many may go unanswered.
const (
	DefaultKeepAlive = 15 * time.Second
	DefaultProbes    = 9
)

// WholeSeconds rounds one of keep-alive's times up as package net does, within Linux's range.
func WholeSeconds(d time.Duration) time.Duration {
	const most = 32767 * time.Second
	return (min(d, most) + time.Second - 1).Truncate(time.Second)
}

type goodbye uint8

const (
	noGoodbye goodbye = iota
	closedInOrder
	reset
)

type life struct {
	state   State
	goodbye goodbye // the peer's
	// err is what has broken the connection. Write gives it, and Read after the last byte.
	err error
	// stopCause becomes err on release, once the messages that came before it have been
	// seen, unless one of those was a goodbye.
	stopCause error
	peerEOF   bool // the peer has sent all that it will
	lost      bool // bytes that Write took came too late for a peer that has closed

	shared bool // the carrier watches the peer, so the socket does not linger
	linger *time.Timer
}

// State returns the state.
func (l *life) State() State { return l.state }

// CanSend reports whether the state lets anything be sent.
func (l *life) CanSend() bool { return Established <= l.state && l.state <= Aborting }

// PeerEOF reports whether the peer has ended its direction.
func (l *life) PeerEOF() bool { return l.peerEOF }

// PeerClosed reports whether the peer has closed in good order.
func (l *life) PeerClosed() bool { return l.goodbye == closedInOrder }

// PeerGone reports whether the peer has closed or reset the connection.
func (l *life) PeerGone() bool { return l.goodbye != noGoodbye }

// Err returns what has broken the connection, or nil.
func (l *life) Err() error { return l.err }

// StopCause returns why the connection is stopping, or nil if all has gone well.
func (l *life) StopCause() error { return l.stopCause }

// Establish ends the handshake.
func (s *Socket) Establish() {
	s.Heard()
	if s.state = Established; s.stopCause != nil {
		s.Stop(s.stopCause)
	}
}

// Abort makes a reset due, unless the last message has been sent.
func (s *Socket) Abort() {
	if s.state == Established || s.state == Closing {
		s.state = Aborting
		s.Linger(HangUpWait)
	}
}

// SentGoodbye says that the goodbye or the reset is on its way.
func (s *Socket) SentGoodbye() { s.state = AwaitingAck }

// ReceivedEOF says that the peer has ended its direction.
func (s *Socket) ReceivedEOF() {
	s.peerEOF = true
	s.WakeReader()
}

// ReceivedGoodbye says that the peer has closed, and whether that was too soon for some
// of the written bytes.
func (s *Socket) ReceivedGoodbye(lost bool) {
	s.peerEOF, s.lost = s.err == nil, lost // the answer to our reset is no EOF
	s.peerLeft(closedInOrder)
}

// ReceivedReset says that the peer has aborted.
func (s *Socket) ReceivedReset() {
	s.err = ErrReset
	s.peerLeft(reset)
}

func (s *Socket) peerLeft(how goodbye) {
	switch s.goodbye = how; s.state {
	case Established:
		s.state = Disconnected
	case Closing, Aborting: // both ends have closed, so neither may wait for the other
		s.state = AwaitingAck
	}
	s.Linger(HangUpWait)
	s.WakeAll()
}

// ReceivedViolation says that the peer has broken the protocol. An EOF of its own that
// Read has not reported no longer counts.
func (s *Socket) ReceivedViolation(violation error) {
	s.peerEOF = false
	s.GiveUp(violation)
}

// GiveUp breaks the connection from this end, and makes a reset due.
func (s *Socket) GiveUp(cause error) {
	s.err = cause
	s.Abort()
	s.WakeAll()
}

// Linger bounds the time that the connection has left.
func (s *Socket) Linger(limit time.Duration) {
	switch {
	case s.state >= Stopping || s.shared:
	case s.linger == nil:
		s.linger = time.AfterFunc(limit, s.lingered)
	default:
		s.linger.Reset(limit)
	}
}

func (s *Socket) lingered() {
	s.mu.Lock()
	defer s.ProgressAndUnlock()
	s.Stop(ErrLingered)
}

// Stop starts the release. The failure is nil once the goodbye has been heard. The first
// one is kept, unless that is a symptom and this one a cause.
func (s *Socket) Stop(failure error) {
	if s.stopCause == nil && s.state < Stopping || isSymptom(s.stopCause) && failure != nil && !isSymptom(failure) {
		s.stopCause = failure
	}
	if s.state != Connecting && s.state < Stopping {
		s.state = Stopping
		go s.protocol.Release()
	}
}

// End is Stop and Finish at once, for a protocol that has nothing to give up.
func (s *Socket) End(failure error) {
	s.stopCause = failure
	s.Finish()
}

// Finish ends the release, or a handshake that has failed.
func (s *Socket) Finish() {
	if s.state = Released; s.err == nil && !s.PeerGone() {
		s.err = s.stopCause
	}
	if s.linger != nil {
		s.linger.Stop()
	}
	s.peer.leave()
	s.WakeAll()
}
