package qpstream

import (
	"context"
	"net/netip"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/counters"
	"github.com/rdmaconn/rdmaconn/internal/poller"
	"github.com/rdmaconn/rdmaconn/verbs"
)

// An Endpoint is a QP that is not connected yet, and all that a stream is told about it.
//
// A transport calls Pool.Reserve, makes the QP, and calls Pool.Open. It then trades the
// stream's Hello for the peer's, calls Meet, and at last calls Start or Abandon.
type Endpoint struct {
	Slot poller.Slot
	// QP can take receives, and completes on the slot's CQ. It has at least what Framing
	// makes of the capacity of Sizes, but for the inline size.
	QP      QP
	Framing Framing
	// Sizes have been checked.
	Sizes Sizes

	// Mutex, if it is set, is the stream's lock. The queue pairs of one trunk all have the same.
	Mutex *sync.Mutex

	Route         counters.Route
	Local, Remote netip.AddrPort
	// Lost ends, with the cause, when the connection is lost.
	Lost context.Context
	// HangUp is called by a stream that was started, after it has closed the QP.
	HangUp func() error
}

// A QP is a reliable queue pair with a protection domain of its own, such as a DeviceQP.
// No two calls that make or free memory overlap, with each other or with Close. Those and
// Fail may be slow, and must not hold up a post.
type QP interface {
	// Alloc returns memory that lasts as long as the QP.
	Alloc(size int, access verbs.Access) (Memory, error)
	// Register takes memory on the Go heap, which keeps its bytes when it is freed.
	Register(memory []byte, access verbs.Access) (Memory, error)
	// TryAlloc is for memory that a stream can do without. It returns nil when pinned
	// memory is better kept for new connections.
	TryAlloc(size int, access verbs.Access, onHeap bool) Memory
	// CanAlloc says at once whether that is worth a try. It may be called at any time.
	CanAlloc(size int, access verbs.Access, onHeap bool) bool
	// Free revokes and frees what TryAlloc or Register gave. After an error its key
	// may still work.
	Free(Memory) error

	// MaxInline is the largest payload that it takes straight from unregistered memory.
	MaxInline() int
	PostSend([]verbs.SendRequest) (int, error)
	PostRecv([]verbs.RecvRequest) (int, error)
	// Wake has the next Poll find all messages that their sender has seen acknowledged,
	// as it always does on a device. It needs no lock, and works after Close.
	Wake()

	// Fail stops all traffic. What has arrived is in the CQ when it returns.
	Fail() error
	Close() error
}

// Memory is registered memory, like a verbs.MR. Each region of a QP has its own key.
type Memory interface {
	Bytes() []byte
	Segment(offset, length int) verbs.Segment
	Remote(offset int) verbs.Remote
}
