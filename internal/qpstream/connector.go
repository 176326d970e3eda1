package qpstream

import (
	"context"
	"net/netip"

	"github.com/rdmaconn/rdmaconn/verbs"
)

// A Connector is whatever makes and connects the queue pair of one stream.
//
// It calls Pool.Open, trades the stream's Hello for the peer's, calls Meet,
// and at last calls Start or Abandon.
type Connector interface {
	// CreatePair makes a pair that can take receives and completes on cq. Its
	// capacity is at least the given one, but for the inline size.
	CreatePair(cq CompletionQueue, capacity verbs.Capacity) (Pair, error)
	Route() Route
	LocalAddr() netip.AddrPort
	RemoteAddr() netip.AddrPort
	// Context ends, with the cause, when the connection is lost.
	Context() context.Context
	// Close hangs up. A stream that was started calls it, after closing its pair.
	Close() error
}

// A Route says what carries a stream.
type Route struct{ Transport, Device string }

// A Pair is a reliable queue pair with a protection domain of its own. No two
// calls that make or free memory overlap, with each other or with Close. Those and
// Fail may be slow, and must not hold up a post.
type Pair interface {
	// Alloc returns memory that lasts as long as the pair.
	Alloc(size int, access verbs.Access) (Memory, error)
	// Spare is Alloc for memory that a stream can do without. It returns nil
	// when pinned memory is better kept for new connections. Lendable memory is
	// on the Go heap, and keeps its bytes when it is freed.
	Spare(size int, access verbs.Access, lendable bool) Memory
	// CanSpare says at once whether Spare is worth a try. It may be called at any time.
	CanSpare(size int, access verbs.Access, lendable bool) bool
	// AllocOnHeap gives lendable memory that is not spare, or says why it cannot.
	AllocOnHeap(size int, access verbs.Access) (Memory, error)
	// Free revokes and frees what Spare or AllocOnHeap gave. After an error its key
	// may still work.
	Free(Memory) error
	// MaxInline is the largest payload that the pair takes straight from
	// unregistered memory.
	MaxInline() int
	PostSend([]verbs.SendRequest) (int, error)
	PostRecv([]verbs.RecvRequest) (int, error)
	// Fail stops all traffic. What has arrived is in the CQ when it returns.
	Fail() error
	Close() error
}

// A DozingPair is a pair whose messages, after a quiet spell, reach the CQ a
// little after their sender has seen them acknowledged.
type DozingPair interface {
	// Expect has the next Poll find them all. It needs no lock, and works after Close.
	Expect()
}

// Memory is registered memory, like a verbs.MR. Each region of a pair has its own key.
type Memory interface {
	Bytes() []byte
	Segment(offset, length int) verbs.Segment
	Remote(offset int) verbs.Remote
}

// A CompletionQueue behaves like a verbs.CQ. Only each pair's completions need be in
// order, but none waits behind more than twice what all the pairs can have outstanding.
type CompletionQueue interface {
	Poll([]verbs.Completion) (int, error)
	Arm() error
	Wait(context.Context) error
	Close() error
}
