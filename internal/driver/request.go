package driver

import "errors"

// ErrQueueFull says that a queue has no room for a request.
var ErrQueueFull = errors.New("the work queue is full")

type (
	// QPNumber names a queue pair on its device.
	QPNumber uint32
	// LocalKey lets requests of the same protection domain use a region.
	LocalKey uint32
	// RemoteKey lets a peer use a region.
	RemoteKey uint32
	// RequestID is the caller's name for a request. Its completion repeats it.
	RequestID uint64
)

// A Segment is a range of local registered memory.
type Segment struct {
	Address uint64
	Length  uint32
	Key     LocalKey
}

// Remote is a place in a peer's registered memory.
type Remote struct {
	Address uint64
	Key     RemoteKey
}

// SendOp is what a SendRequest does. The values are the kernel's.
type SendOp uint32

// The operations of a send queue.
const (
	OpWrite          SendOp = 0
	OpWriteImmediate SendOp = 1
	OpSend           SendOp = 2
	OpSendImmediate  SendOp = 3
)

// SendFlags modify a SendRequest. The values are the kernel's.
type SendFlags uint32

// Signaled asks for a completion. A request that fails gives one anyway.
const Signaled SendFlags = 1 << 1

// A SendRequest is one operation on a send queue. Its payload is Inline or
// Segments, not both.
type SendRequest struct {
	ID        RequestID
	Op        SendOp
	Flags     SendFlags
	Immediate uint32
	// Inline is copied during the post, so it need not be registered.
	Inline   []byte
	Segments []Segment
	// Remote is where a write goes.
	Remote Remote
}

// A RecvRequest offers memory for one incoming message.
type RecvRequest struct {
	ID       RequestID
	Segments []Segment
}

// Length adds up the lengths of segments.
func Length(segments []Segment) (length uint64) {
	for _, segment := range segments {
		length += uint64(segment.Length)
	}
	return length
}
