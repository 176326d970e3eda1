// Package driver is what package verbs asks of a back end: one device family's
// rings, descriptors and doorbells.
//
// Package verbs does the locking and checks what is common to all devices. A
// back end therefore sees:
//
//   - one call on a CQ at a time, and one post to each work queue at a time;
//   - one QP.Modify or QP.Destroy at a time. Posts can run beside a Modify only
//     once the QP has been ready to receive, and never beside a reset;
//   - no call after Destroy, no post in a state that forbids it, no request
//     beyond the granted Caps, and no operation that the QP's type lacks.
//
// A poll does run beside the posts of the same QP or SRQ, and so do posts to
// different QPs and every command but a CQ's own. What those share is the back
// end's to guard: see CQTable.
//
// What only some families have is an optional interface, or ErrNotOffered.
//
// # Adding a family
//
// A family is one package beside mlx5, which calls [Register] from its init, and one
// line that imports it in verbs/backends.go. All that the library and the doctor know
// of the family comes from its [Backend]. Package ibverbs, which users import by
// choice, is no family: it gives [RegisterBridge] a whole [Context].
//
// An emulated adapter is optional, and only rconntest and tests use it. It is an
// emulator.Family in a package beside internal/emulator/mlx5, and gets its name in
// rconntest/fabric.go.
package driver

import (
	"errors"
	"sync"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// Errors that back ends wrap.
var (
	// ErrQueueFull says that a queue has no room for a request.
	ErrQueueFull = errors.New("the work queue is full")
	// ErrInvalid says that an argument is beyond a limit, or makes no sense.
	ErrInvalid = errors.New("invalid request")
	// ErrNotOffered says that a device family lacks a feature.
	ErrNotOffered = errors.New("the device does not offer this")
	// ErrMemlock says that pinning memory would exceed RLIMIT_MEMLOCK. Package
	// verbs takes ENOMEM, EPERM and EFAULT to mean that by itself.
	ErrMemlock = errors.New("the limit on locked memory is reached")
	// ErrBadCompletion says that a CQE has an unknown QP, index, opcode or status.
	ErrBadCompletion = errors.New("the device wrote a completion that makes no sense")
)

// A Device adds the driver's private data to the commands that make objects.
type Device interface {
	AllocPD() (PD, error)
	CreateCQ(CQRequest) (CQ, error)
	CreateQP(QPRequest) (QP, error)
	CreateSRQ(SRQRequest) (SRQ, error)
	CreateAH(PD, Path) (AH, error)
	// Close frees what Open made, after every object and before the file.
	Close() error
}

// A Registrar is a Device whose driver wants private data with REG_MR.
type Registrar interface {
	RegMR(uverbs.RegMRRequest) (uverbs.RegMRResponse, error)
}

// A PD is a protection domain. The Context frees it.
type PD struct {
	Handle uverbs.Handle
	// Number is the device's own name for it, if the driver gives one.
	Number uint32
}

// A CQRequest is the kernel's request, in which a back end may round CQE up.
type CQRequest struct {
	uverbs.CreateCQRequest
	// Timestamps asks for Completion.Timestamp. See uverbs.CreateTimestampedCQ.
	Timestamps bool
	// Polls is the lock under which the CQ is polled, or nil if one goroutine does all.
	Polls sync.Locker
}

// A CQ is a completion queue.
type CQ interface {
	Handle() uverbs.Handle
	// Entries is how many completions the queue holds.
	Entries() int
	// Poll moves completions into the slice and says how many. The count holds
	// with an error too.
	Poll([]Completion) (int, error)
	// Arm asks for one event when the next completion is added, or the next that
	// is solicited or has failed.
	Arm(solicitedOnly bool) error
	// EventRead says that one event has been read from the queue's channel.
	EventRead()
	// Destroy frees the rings even if the kernel's command fails.
	Destroy() error
}

// A ResizableCQ can change its size, and keeps the completions that it holds.
type ResizableCQ interface {
	Resize(entries int) error
}

// A QPRequest is the kernel's request, complete with handles, and the back
// end's own objects that those stand for.
//
// With an SRQ, and for an XRC sender, the receive capacities are zero. An XRC
// sender's RecvCQ is its SendCQ. XRC receivers have no rings, and never get here.
type QPRequest struct {
	uverbs.CreateQPRequest
	PD             PD
	SendCQ, RecvCQ CQ
	SRQ            SRQ // or nil
}

// A QP is a queue pair. Its posts stop at the first request that does not fit,
// leave no trace of that one in the ring, and say how many came before it.
type QP interface {
	Handle() uverbs.Handle
	Number() QPNumber
	Caps() uverbs.QPCaps
	// Modify fills in the request's handle. A move to QPReset empties the rings
	// and, where the family can, takes the QP's completions out of its CQs.
	Modify(uverbs.ModifyQPRequest) error
	PostSend([]SendRequest) (int, error)
	PostRecv([]RecvRequest) (int, error)
	// Destroy frees the rings even if the kernel's command fails.
	Destroy() error
}

// An SRQRequest is the kernel's request, and the objects that it names.
type SRQRequest struct {
	uverbs.CreateSRQRequest
	PD PD
	// XRC is set for an XRC SRQ. See uverbs.CreateXRCSRQ.
	XRC *XRCTarget
}

// XRCTarget says where an XRC SRQ's messages come from and complete.
type XRCTarget struct {
	Domain uverbs.Handle
	CQ     CQ
}

// An SRQ is a shared receive queue. The Context sets and queries its limit,
// which is the kernel's business alone. PostRecv is like a QP's.
type SRQ interface {
	Handle() uverbs.Handle
	// Number is what XRC senders call it.
	Number() SRQNumber
	// Caps says how many requests it holds, and how many segments each.
	Caps() (depth, segments int)
	PostRecv([]RecvRequest) (int, error)
	// Destroy frees the rings even if the kernel's command fails.
	Destroy() error
}

// A LimitSetter is an SRQ whose driver wants private data with MODIFY_SRQ.
type LimitSetter interface {
	SetLimit(limit uint32) error
}

// A Path is what an address handle is made from.
type Path struct {
	uverbs.AHAttr
	// Ethernet says that the port's link layer is Ethernet. The rest is then for
	// families that build the vector themselves. VLAN counts if Tagged is set.
	Ethernet bool
	DestMAC  [6]byte
	Tagged   bool
	VLAN     uint16
}

// An AH is an address handle.
type AH struct {
	Vector AddressVector
	// InKernel says that Handle names a kernel object, which the Context destroys.
	InKernel bool
	Handle   uverbs.Handle
	// Release, if set, frees what the back end keeps for the handle.
	Release func() error
}
