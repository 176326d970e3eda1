package verbs

import "github.com/rdmaconn/rdmaconn/internal/device/driver"

// Requests and completions go to and from the back ends without being copied,
// so their types are shared.
type (
	// A SendRequest is one operation on a send queue.
	//
	//	ID            RequestID     repeated by the completion
	//	Op            SendOp
	//	Flags         SendFlags
	//	Immediate     uint32        for the peer's completion, with the Immediate ops
	//	Invalidate    RemoteKey     the peer's key that OpSendInvalidate revokes
	//	Inline        []byte        a payload that is copied during the post, or
	//	Segments      []Segment     one that stays in use until the request completes
	//	Remote        Remote        the target of a write, a read or an atomic
	//	Compare, Swap uint64        for OpCompareSwap
	//	Add           uint64        for OpFetchAdd
	//	To            *Destination  on a UD queue pair
	//	RemoteSRQ     SRQNumber     on an XRCSend queue pair
	SendRequest = driver.SendRequest

	// A RecvRequest offers Segments for one incoming message, under an ID.
	RecvRequest = driver.RecvRequest

	// A Completion reports the end of a request. A send queue's completion also
	// stands for the unsignalled requests before it.
	//
	//	ID          RequestID
	//	Status      Status
	//	VendorError uint32
	//	QP          QPNumber
	//
	// The rest is valid only if Status is Success.
	//
	//	Kind         Kind
	//	Length       uint32     of a received message, a read or an atomic
	//	Immediate    uint32     if HasImmediate
	//	Invalidated  RemoteKey  if HasInvalidated
	//	Timestamp    uint64     device clock ticks, from CreateTimestampedCQ
	//	ChecksumOK   bool       the device found good IPv4 and TCP or UDP checksums
	//
	// A received datagram's Length includes GRHSize, and it has these too.
	//
	//	HasGRH       bool       the buffer starts with a valid routing header
	//	SourceQP     QPNumber
	//	SourceLID    uint16
	//	PKeyIndex    uint16
	//	ServiceLevel uint8
	//	PathBits     uint8
	Completion = driver.Completion

	// A Segment is a range of local registered memory: Address, Length and Key.
	Segment = driver.Segment
	// Remote is a place in a peer's registered memory: Address and Key.
	Remote = driver.Remote
	// A Destination is where a datagram goes. AH.Destination makes one.
	Destination = driver.Destination

	// QKey must be the same in a datagram and the queue pair that receives it.
	QKey = driver.QKey
	// SRQNumber names an XRC shared receive queue on its device.
	SRQNumber = driver.SRQNumber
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

// The operations of a send queue. The sends and OpWriteImmediate use up one of the
// peer's receives.
const (
	OpWrite          = driver.OpWrite
	OpWriteImmediate = driver.OpWriteImmediate
	OpSend           = driver.OpSend
	OpSendImmediate  = driver.OpSendImmediate
	// OpSendInvalidate is a send that also revokes one of the peer's keys: that
	// of a memory window or of a kernel's fast registration, not of an MR.
	OpSendInvalidate = driver.OpSendInvalidate
	// OpRead fills its segments from Remote.
	OpRead = driver.OpRead
	// OpCompareSwap and OpFetchAdd change the aligned uint64 at Remote, and put its
	// old value in their one segment of 8 bytes.
	OpCompareSwap = driver.OpCompareSwap
	OpFetchAdd    = driver.OpFetchAdd
)

// The flags of a request.
const (
	// Signaled asks for a completion. A request that fails gives one anyway.
	Signaled = driver.Signaled
	// Fence holds a request back until earlier reads and atomics are complete.
	Fence = driver.Fence
	// Solicited wakes a peer that has called ArmSolicited.
	Solicited = driver.Solicited
)

// The kinds of completion.
const (
	Sent           = driver.Sent
	Written        = driver.Written
	Read           = driver.Read
	CompareSwapped = driver.CompareSwapped
	FetchAdded     = driver.FetchAdded
	// Received is a SEND, whose bytes are in the receive's segments.
	Received = driver.Received
	// ReceivedWrite is an RDMA write with immediate data.
	ReceivedWrite = driver.ReceivedWrite
	// ReceivedEither is a SEND or an RDMA write with immediate data. Package ibverbs gives
	// it on Intel's adapters, whose provider confuses the two before rdma-core 52.
	ReceivedEither = driver.ReceivedEither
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
