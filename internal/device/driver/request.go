package driver

type (
	// QPNumber names a queue pair on its device.
	QPNumber uint32
	// SRQNumber names an XRC shared receive queue on its device.
	SRQNumber uint32
	// QKey must be the same in a datagram and the queue pair that receives it.
	QKey uint32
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
	OpRead           SendOp = 4
	OpCompareSwap    SendOp = 5
	OpFetchAdd       SendOp = 6
	OpSendInvalidate SendOp = 9
)

// SendFlags modify a SendRequest. The values are the kernel's.
type SendFlags uint32

// The flags of a request.
const (
	// Fence holds the request back until earlier reads and atomics are complete.
	Fence SendFlags = 1 << 0
	// Signaled asks for a completion. A request that fails gives one anyway.
	Signaled SendFlags = 1 << 1
	// Solicited wakes a peer that waits for solicited completions only.
	Solicited SendFlags = 1 << 2
)

// An AddressVector is a path in a form that only one back end understands.
type AddressVector [48]byte

// A Destination is where a datagram goes. It is a plain value, so it is safe to
// read after its address handle has been closed.
type Destination struct {
	Vector AddressVector
	QP     QPNumber
	QKey   QKey
}

// A SendRequest is one operation on a send queue. Its payload is Inline or
// Segments, not both.
type SendRequest struct {
	ID        RequestID
	Op        SendOp
	Flags     SendFlags
	Immediate uint32
	// Invalidate is the peer's key that OpSendInvalidate revokes.
	Invalidate RemoteKey
	// Inline is copied during the post, so it need not be registered.
	Inline   []byte
	Segments []Segment
	// Remote is the target of a write, a read or an atomic.
	Remote Remote
	// Compare and Swap are the operands of OpCompareSwap, Add that of OpFetchAdd.
	Compare, Swap, Add uint64
	// To is set on a UD queue pair, and RemoteSRQ on an XRC sender.
	To        *Destination
	RemoteSRQ SRQNumber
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
