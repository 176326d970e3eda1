// Package driver is what package verbs asks of a back end: one device family's
// rings, descriptors and doorbells.
//
// Package verbs does the locking and checks what is common to all devices. A
// back end therefore sees one poll of a CQ at a time, one post to each queue of
// a QP at a time, no call after Destroy, and no request beyond a QP's Caps.
package driver

import "github.com/rdmaconn/rdmaconn/internal/uverbs"

// A Backend is one entry in the list of device families.
type Backend struct {
	Name   string
	Driver uverbs.DriverID
	// MinABI and MaxABI bound the driver ABIs whose layouts the back end knows.
	MinABI, MaxABI int
	// Open makes the context of a freshly opened device.
	Open func(uverbs.Device) (Device, uverbs.GetContextResponse, error)
}

// A Device adds the driver's private data to the commands that make objects.
type Device interface {
	AllocPD() (uverbs.Handle, error)
	CreateCQ(uverbs.CreateCQRequest) (CQ, error)
	CreateQP(uverbs.CreateQPRequest) (QP, error)
}

// A CQ is a completion queue.
type CQ interface {
	Handle() uverbs.Handle
	// Entries is how many completions the queue holds.
	Entries() int
	// Poll moves completions into the slice and says how many.
	Poll([]Completion) (int, error)
	// Arm asks for one event when the next completion is added.
	Arm() error
	// Destroy frees the rings even if the kernel's command fails.
	Destroy() error
}

// A QP is a queue pair. Its posts stop at the first request that does not fit,
// leave no trace of that one in the ring, and say how many came before it.
type QP interface {
	Number() QPNumber
	Caps() uverbs.QPCaps
	// Modify fills in the request's handle.
	Modify(uverbs.ModifyQPRequest) error
	PostSend([]SendRequest) (int, error)
	PostRecv([]RecvRequest) (int, error)
	// Destroy frees the rings even if the kernel's command fails.
	Destroy() error
}
