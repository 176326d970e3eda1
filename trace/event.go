package trace

import (
	"net/netip"
	"time"
)

// An Event is one step of one end of a connection. Its strings and bytes come from
// other processes and hosts: escape them before they reach a terminal.
type Event struct {
	Time time.Time
	Step Step

	// Connection numbers the ends and listeners that a Tracer has seen, from 1. It
	// is 0 if the event belongs to none, as when a request finds no listener.
	Connection int
	// Elapsed is the time since the connection's first event, and Delta since its
	// last one.
	Elapsed, Delta time.Duration

	// PID and Process are the owner, whichever thread of the kernel did the work:
	// the process that dialled, or that made the listener. The PID is the host's,
	// not a container's. It is 0 if there is no owner, or if a part of the kernel is
	// the owner, which Process then names.
	PID     int
	Process string

	// These are zero until they are known.
	Local, Remote netip.AddrPort
	Device        string
	QP            uint32

	// Reason says why a step failed, and Code is the kernel's number for that: an
	// InfiniBand reject reason, a negative errno, or a completion status. It is 0
	// where the kernel gives none.
	Reason string
	Code   int
	// PrivateData came with the peer's request, reply or rejection. InfiniBand and
	// RoCE pad it with zeros.
	PrivateData []byte

	// Lost is the number of events that are missing here, if Step is Lost. Filters
	// do not apply: nobody knows whose they were.
	Lost uint64
}

// A Step is a kind of Event. Its value is a stable name.
type Step string

// The steps. Later releases may add more.
const (
	// A dial, in order.
	Resolving       Step = "resolving"
	AddressResolved Step = "address-resolved"
	RouteResolved   Step = "route-resolved"
	RequestSent     Step = "request-sent"
	ReplyReceived   Step = "reply-received"

	// A listener, and each connection that it takes.
	Listening       Step = "listening"
	RequestReceived Step = "request-received"
	ReplySent       Step = "reply-sent"

	// Either end. If the owner closes without a word to the peer, the kernel says it:
	// DisconnectSent or RejectionSent then comes after Closed.
	Established    Step = "established"
	DisconnectSent Step = "disconnect-sent"
	Disconnected   Step = "disconnected"
	Closed         Step = "closed"

	// Failures, each with a Reason.
	RejectionSent Step = "rejection-sent"
	Rejected      Step = "rejected"
	Failed        Step = "failed"
	QPError       Step = "qp-error"

	// Lost stands where the kernel had to drop events.
	Lost Step = "lost"
)
