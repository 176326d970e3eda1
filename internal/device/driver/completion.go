package driver

import "fmt"

// A Completion reports the end of a request. Unless Status is Success, only ID,
// Status, VendorError and QP mean anything.
type Completion struct {
	ID          RequestID
	Status      Status
	VendorError uint32
	QP          QPNumber
	Kind        Kind
	// Length is the size of a received message, a read or an atomic.
	Length    uint32
	Immediate uint32
	// Invalidated is the key that the sender revoked, if HasInvalidated is set.
	Invalidated RemoteKey
	// SourceQP and the four fields after it describe a datagram's sender.
	SourceQP     QPNumber
	SourceLID    uint16
	PKeyIndex    uint16
	ServiceLevel uint8
	PathBits     uint8

	HasImmediate   bool
	HasInvalidated bool
	// HasGRH says that the first 40 bytes of a datagram's buffer hold its header.
	HasGRH bool
	// ChecksumOK says that the device found good IPv4 and TCP or UDP checksums.
	ChecksumOK bool
	// Timestamp is in ticks of the device's clock, on a CQ that asked for it.
	Timestamp uint64
}

// Kind says what sort of request has completed. The values are the kernel's.
type Kind uint32

// The kinds of completion.
const (
	Sent           Kind = 0
	Written        Kind = 1
	Read           Kind = 2
	CompareSwapped Kind = 3
	FetchAdded     Kind = 4
	// Bound and LocalInvalidated are only decoded: no SendOp causes them.
	Bound            Kind = 5
	LocalInvalidated Kind = 6
	// Received is a SEND, whose bytes are in the receive's segments.
	Received Kind = 128
	// ReceivedWrite is an RDMA write with immediate data.
	ReceivedWrite Kind = 129
	// ReceivedEither is ours: one of those two with immediate data, where the provider cannot say which.
	ReceivedEither Kind = 255
)

// Status says how a request ended. The values are the kernel's.
type Status uint32

// The statuses of a completion.
const (
	Success                Status = 0
	LocalLengthError       Status = 1
	LocalOperationError    Status = 2
	LocalProtectionError   Status = 4
	Flushed                Status = 5
	BindError              Status = 6
	BadResponse            Status = 7
	LocalAccessError       Status = 8
	RemoteInvalidRequest   Status = 9
	RemoteAccessError      Status = 10
	RemoteOperationError   Status = 11
	RetriesExceeded        Status = 12
	RNRRetriesExceeded     Status = 13
	RemoteInvalidRDRequest Status = 15
	RemoteAborted          Status = 16
	GeneralError           Status = 21
)

var statusTexts = map[Status]string{
	Success:                "success",
	LocalLengthError:       "a message did not fit its buffer",
	LocalOperationError:    "the queue pair could not carry out a request",
	LocalProtectionError:   "a segment was outside its registered memory",
	Flushed:                "flushed, because the queue pair is in the error state",
	BindError:              "a memory window could not be bound",
	BadResponse:            "the peer gave an unexpected response",
	LocalAccessError:       "the peer wrote outside the memory that it was given",
	RemoteInvalidRequest:   "the peer found a request invalid",
	RemoteAccessError:      "the peer denied access to its memory",
	RemoteOperationError:   "the peer could not carry out a request",
	RetriesExceeded:        "the peer stopped acknowledging packets",
	RNRRetriesExceeded:     "the peer had no receive posted",
	RemoteInvalidRDRequest: "the peer found a reliable datagram request invalid",
	RemoteAborted:          "the peer aborted the operation",
	GeneralError:           "the device reported a general error",
}

func (s Status) String() string {
	if text, ok := statusTexts[s]; ok {
		return text
	}
	return fmt.Sprintf("unknown completion status %d", uint32(s))
}
