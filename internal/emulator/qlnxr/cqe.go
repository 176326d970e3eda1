package qlnxr

import (
	"slices"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/emulator"
)

// The firmware's number for a status is its place in one of these lists.
var (
	requesterStatuses = []driver.Status{
		driver.Success, driver.BadResponse, driver.LocalLengthError, driver.LocalOperationError,
		driver.LocalProtectionError, driver.BindError, driver.RemoteInvalidRequest, driver.RemoteAccessError,
		driver.RemoteOperationError, driver.RNRRetriesExceeded, driver.RetriesExceeded, driver.Flushed,
	}
	responderStatuses = []driver.Status{
		driver.Success, driver.LocalAccessError, driver.LocalLengthError, driver.LocalOperationError,
		driver.LocalProtectionError, driver.BindError, driver.RemoteInvalidRDRequest, driver.Flushed,
	}
)

// responderFlags says what came with a message.
var responderFlags = map[emulator.Op]uint8{
	emulator.OpSendInvalidate: 0x08,
	emulator.OpSendImmediate:  0x10,
	emulator.OpWriteImmediate: 0x30,
}

// encode makes an entry, but for its toggle bit.
func encode(c emulator.Completion) (entry [cqeSize]byte) {
	le.PutUint64(entry[8:], c.QPHandle)
	if !c.Receive {
		le.PutUint16(entry[0:], uint16(c.Tag.Index))
		entry[31] = statusNumber(requesterStatuses, c.Status)
		return entry
	}
	entry[31] = statusNumber(responderStatuses, c.Status)
	switch {
	case c.Shared && c.QPHandle == 0: // an XRC receiver, which only the kernel has named
		entry[30] = 3 << 1
		le.PutUint64(entry[0:], c.Tag.ID)
		le.PutUint32(entry[8:], c.QP)
		le.PutUint16(entry[28:], uint16(c.Tag.Index))
	case c.Shared:
		entry[30] = 2 << 1
		le.PutUint64(entry[0:], c.Tag.ID)
	default:
		entry[30] = 1 << 1
		if c.Status == driver.Flushed {
			le.PutUint16(entry[28:], uint16(c.Tag.Index))
		}
	}
	if c.Status == driver.Success {
		entry[30] |= responderFlags[c.Op]
		le.PutUint32(entry[16:], c.Immediate)
		le.PutUint32(entry[20:], c.Length)
	}
	return entry
}

// statusNumber calls what the firmware has no number for a failed operation.
func statusNumber(statuses []driver.Status, status driver.Status) uint8 {
	if !slices.Contains(statuses, status) {
		status = driver.LocalOperationError
	}
	return uint8(slices.Index(statuses, status))
}
