package mlx

import "github.com/rdmaconn/rdmaconn/internal/device/driver"

// An Opcode says what a send WQE does. Its CQE repeats it.
type Opcode uint8

// The opcodes. No request causes the last two.
const (
	OpSendInvalidate  Opcode = 0x01
	OpWrite           Opcode = 0x08
	OpWriteImmediate  Opcode = 0x09
	OpSend            Opcode = 0x0a
	OpSendImmediate   Opcode = 0x0b
	OpRead            Opcode = 0x10
	OpCompareSwap     Opcode = 0x11
	OpFetchAdd        Opcode = 0x12
	OpBindWindow      Opcode = 0x18
	OpLocalInvalidate Opcode = 0x1b
)

var opcodes = [...]Opcode{
	driver.OpWrite:          OpWrite,
	driver.OpWriteImmediate: OpWriteImmediate,
	driver.OpSend:           OpSend,
	driver.OpSendImmediate:  OpSendImmediate,
	driver.OpRead:           OpRead,
	driver.OpCompareSwap:    OpCompareSwap,
	driver.OpFetchAdd:       OpFetchAdd,
	driver.OpSendInvalidate: OpSendInvalidate,
}

// OpcodeOf takes an operation that package verbs has checked.
func OpcodeOf(op driver.SendOp) Opcode { return opcodes[op] }

var results = [1 << 8]struct {
	kind                      uint8
	known, immediate, counted bool
	length                    uint8
}{
	OpSend:            {known: true, kind: uint8(driver.Sent)},
	OpSendInvalidate:  {known: true, kind: uint8(driver.Sent)},
	OpSendImmediate:   {known: true, kind: uint8(driver.Sent), immediate: true},
	OpWrite:           {known: true, kind: uint8(driver.Written)},
	OpWriteImmediate:  {known: true, kind: uint8(driver.Written), immediate: true},
	OpRead:            {known: true, kind: uint8(driver.Read), counted: true},
	OpCompareSwap:     {known: true, kind: uint8(driver.CompareSwapped), length: 8},
	OpFetchAdd:        {known: true, kind: uint8(driver.FetchAdded), length: 8},
	OpBindWindow:      {known: true, kind: uint8(driver.Bound)},
	OpLocalInvalidate: {known: true, kind: uint8(driver.LocalInvalidated)},
}

// Describe fills in what is particular to a send that has succeeded, if it knows
// the opcode. The CQE's byte count holds only for a read.
func (o Opcode) Describe(c *driver.Completion, byteCount BE32) (known bool) {
	result := &results[o]
	c.Kind, c.HasImmediate, c.Length = driver.Kind(result.kind), result.immediate, uint32(result.length)
	if result.counted {
		c.Length = byteCount.Value()
	}
	return result.known
}

// StatusOf decodes the syndrome of a failure. One that has no name still fails
// its request.
func StatusOf(syndrome uint8) driver.Status {
	if status, named := statuses[syndrome]; named {
		return status
	}
	return driver.GeneralError
}

var statuses = map[uint8]driver.Status{
	0x01: driver.LocalLengthError,
	0x02: driver.LocalOperationError,
	0x04: driver.LocalProtectionError,
	0x05: driver.Flushed,
	0x06: driver.BindError,
	0x10: driver.BadResponse,
	0x11: driver.LocalAccessError,
	0x12: driver.RemoteInvalidRequest,
	0x13: driver.RemoteAccessError,
	0x14: driver.RemoteOperationError,
	0x15: driver.RetriesExceeded,
	0x16: driver.RNRRetriesExceeded,
	0x22: driver.RemoteAborted,
}
