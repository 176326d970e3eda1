package verbs

import "github.com/rdmaconn/rdmaconn/internal/driver"

// Requests and completions go to and from the back ends without being copied,
// so their types are shared.
type (
	// A SendRequest is one operation on a send queue.
	//
	//	ID        RequestID  repeated by the completion
	//	Op        SendOp
	//	Flags     SendFlags
	//	Immediate uint32     for the peer's completion, with the Immediate ops
	//	Inline    []byte     a payload that is copied during the post, or
	//	Segments  []Segment  one that stays in use until the request completes
	//	Remote    Remote     where a write goes
	SendRequest = driver.SendRequest

	// A RecvRequest offers Segments for one incoming message, under an ID.
	RecvRequest = driver.RecvRequest

	// A Completion reports the end of a request. A send queue's completion also
	// stands for the unsignalled requests before it.
	//
	//	ID           RequestID
	//	Status       Status
	//	VendorError  uint32
	//	QP           QPNumber
	//	Kind         Kind    from here on, valid only if Status is Success
	//	Length       uint32  the size of a received message
	//	Immediate    uint32
	//	HasImmediate bool
	Completion = driver.Completion

	// A Segment is a range of local registered memory: Address, Length and Key.
	Segment = driver.Segment
	// Remote is a place in a peer's registered memory: Address and Key.
	Remote = driver.Remote

	// LocalKey lets requests of the same protection domain use a region.
	LocalKey = driver.LocalKey
	// RemoteKey lets a peer use a region.
	RemoteKey = driver.RemoteKey
	// QPNumber names a queue pair on its device.
	QPNumber = driver.QPNumber
	// RequestID is the caller's name for a request.
	RequestID = driver.RequestID
	// SendOp is what a SendRequest does.
	SendOp = driver.SendOp
	// SendFlags modify a SendRequest.
	SendFlags = driver.SendFlags
	// Kind says what sort of request has completed.
	Kind = driver.Kind
	// Status says how a request ended. Its String method explains it.
	Status = driver.Status
)

// The operations of a send queue. All but OpWrite use up one of the peer's receives.
const (
	OpWrite          = driver.OpWrite
	OpWriteImmediate = driver.OpWriteImmediate
	OpSend           = driver.OpSend
	OpSendImmediate  = driver.OpSendImmediate
)

// Signaled asks for a completion. A request that fails gives one anyway.
const Signaled = driver.Signaled

// The kinds of completion.
const (
	Sent    = driver.Sent
	Written = driver.Written
	// Received is a SEND, whose bytes are in the receive's segments.
	Received = driver.Received
	// ReceivedWrite is an RDMA write with immediate data.
	ReceivedWrite = driver.ReceivedWrite
)

// The statuses of a completion. After any but Success, the queue pair is in the
// error state, and its other requests are Flushed.
const (
	Success                = driver.Success
	LocalLengthError       = driver.LocalLengthError
	LocalOperationError    = driver.LocalOperationError
	LocalProtectionError   = driver.LocalProtectionError
	Flushed                = driver.Flushed
	BindError              = driver.BindError
	BadResponse            = driver.BadResponse
	LocalAccessError       = driver.LocalAccessError
	RemoteInvalidRequest   = driver.RemoteInvalidRequest
	RemoteAccessError      = driver.RemoteAccessError
	RemoteOperationError   = driver.RemoteOperationError
	RetriesExceeded        = driver.RetriesExceeded
	RNRRetriesExceeded     = driver.RNRRetriesExceeded
	RemoteInvalidRDRequest = driver.RemoteInvalidRDRequest
	RemoteAborted          = driver.RemoteAborted
	GeneralError           = driver.GeneralError
)
