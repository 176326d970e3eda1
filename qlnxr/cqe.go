package qlnxr

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

const cqeSize = 32

// A cqe is an entry of a completion queue:
//
//	bytes      0-7         8-15    16-19      20-23   28-29            30     31
//	requester  send count  handle                                      flags  status
//	responder  SRQ's ID    handle  immediate  length  count, or srqID  flags  status
type cqe [cqeSize]byte

// Bits of a cqe's flags. Its type lies between the first two.
const (
	cqeToggle     = 1 << 0
	cqeInvalidate = 1 << 3
	cqeImmediate  = 1 << 4
	cqeWrite      = 1 << 5
)

type cqeType uint8

const (
	typeSend cqeType = iota
	typeRecv
	typeSRQ
	typeXRC
)

// toggle is the only field that may be read while the adapter owns the entry.
func (e *cqe) toggle() uint8 {
	return uint8(mmio.Load32(uverbs.View[uint32](e[28:]))>>16) & cqeToggle
}

func (e *cqe) kind() cqeType     { return cqeType(e[30] >> 1 & 3) }
func (e *cqe) status() uint8     { return e[31] }
func (e *cqe) handle() qpHandle  { return qpHandle(le.Uint64(e[8:])) }
func (e *cqe) sendCount() uint16 { return le.Uint16(e[0:]) }

// recvCount is set only in a flush.
func (e *cqe) recvCount() uint16 { return le.Uint16(e[28:]) }

func (e *cqe) sharedID() driver.RequestID { return driver.RequestID(le.Uint64(e[0:])) }
func (e *cqe) xrcSRQ() srqID              { return srqID(le.Uint16(e[28:])) }

// xrcQP is the handle that the kernel gives an XRC receiver: its number.
func (e *cqe) xrcQP() driver.QPNumber { return driver.QPNumber(le.Uint32(e[8:])) }

// discarded is the handle that we put in an entry that is to be skipped.
const discarded = ^qpHandle(0)

func (e *cqe) discard() { le.PutUint64(e[8:], uint64(discarded)) }

// The firmware numbers the statuses of sends and of receives apart.
var (
	sendStatuses = []driver.Status{
		0:  driver.Success,
		1:  driver.BadResponse,
		2:  driver.LocalLengthError,
		3:  driver.LocalOperationError,
		4:  driver.LocalProtectionError,
		5:  driver.BindError,
		6:  driver.RemoteInvalidRequest,
		7:  driver.RemoteAccessError,
		8:  driver.RemoteOperationError,
		9:  driver.RNRRetriesExceeded,
		10: driver.RetriesExceeded,
		11: driver.Flushed,
		12: driver.GeneralError, // an XRC violation
	}
	recvStatuses = []driver.Status{
		0: driver.Success,
		1: driver.LocalAccessError,
		2: driver.LocalLengthError,
		3: driver.LocalOperationError,
		4: driver.LocalProtectionError,
		5: driver.BindError,
		6: driver.RemoteInvalidRDRequest,
		7: driver.Flushed,
	}
)

// outcome translates the status. An unknown one still ends its request, so that
// the completions after it get the right IDs.
func (e *cqe) outcome(statuses []driver.Status) (status driver.Status, known bool) {
	if int(e.status()) >= len(statuses) {
		return driver.GeneralError, false
	}
	return statuses[e.status()], true
}

// describeRecv fills in the completion of one receive.
func (e *cqe) describeRecv(c *driver.Completion, id driver.RequestID, qp driver.QPNumber, status driver.Status) {
	*c = driver.Completion{ID: id, QP: qp, Status: status, Kind: driver.Received}
	if status != driver.Success {
		c.VendorError = uint32(e.status())
		return
	}
	c.Length = le.Uint32(e[20:])
	switch flags, word := e[30], le.Uint32(e[16:]); {
	case flags&cqeImmediate != 0:
		c.Immediate, c.HasImmediate = word, true
		if flags&cqeWrite != 0 {
			c.Kind = driver.ReceivedWrite
		}
	case flags&cqeInvalidate != 0:
		c.Invalidated, c.HasInvalidated = driver.RemoteKey(word), true
	}
}
