package mthca

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A cqe is a completion queue entry.
type cqe struct {
	QP       mlx.BE32
	_        uint32
	SourceQP mlx.BE32
	// Source is the service level, the GRH bit, the path bits and the sender's LID.
	Source mlx.BE32
	// Detail is immediate data, or else a P_Key index in its high half. For a failure
	// it is the syndrome, the vendor's code, and 16 bits that count doorbells.
	Detail    mlx.BE32
	ByteCount mlx.BE32
	// WQE is the request's offset in its region, and in the low bits its size.
	WQE mlx.BE32
	// Kind has the opcode in its first byte and the owner in its last. The adapter
	// writes it last.
	Kind mlx.BE32
}

const (
	cqeSize = 32

	// In Kind.
	adaptersOwn = 1 << 7
	sendBit     = 1 << 23 // unless it is a failure

	// In Source.
	hasGRH = 1 << 23

	// The opcodes of a failure.
	failedReceive = 0xfe
	failedSend    = 0xff

	syndromeFlushed = 0x05
)

// A receive has the opcode of its message's last packet, in the low five bits.
const (
	packetOpcodeMask       = 0x1f
	sendLastWithImmediate  = 0x03
	sendOnlyWithImmediate  = 0x05
	writeLastWithImmediate = 0x09
	writeOnlyWithImmediate = 0x0b
)

// A cqRing has a power of two of entries. Indices run freely.
type cqRing []cqe

func newCQRing(memory []byte, slots uint32) cqRing {
	ring := cqRing(uverbs.Elements[cqe](memory[:slots*cqeSize]))
	for i := range ring {
		ring[i].Kind = mlx.Big32(adaptersOwn)
	}
	return ring
}

func (r cqRing) at(index uint32) *cqe { return &r[index&uint32(len(r)-1)] }

// written says whether the entry is ours. If so, mmio.FromDevice must follow, or we
// could read the rest of it, or the message, from before the owner bit.
func (e *cqe) written() bool { return e.Kind.Load()&adaptersOwn == 0 }

// giveBack comes after our last use of the entry.
func (e *cqe) giveBack() {
	mmio.Publish32((*uint32)(&e.Kind), uint32(e.Kind&^mlx.Big32(0xff)|mlx.Big32(adaptersOwn)))
}

func (e *cqe) qp() driver.QPNumber { return driver.QPNumber(e.QP.Value()) }
func (e *cqe) opcode() uint8       { return uint8(e.Kind.Value() >> 24) }
func (e *cqe) failed() bool        { return e.opcode() >= failedReceive }

// isPlainSend says that the entry is for an OpSend that has succeeded.
func (e *cqe) isPlainSend() bool {
	return e.Kind&mlx.Big32(0xff<<24|sendBit) == mlx.Big32(uint32(mlx.OpSend)<<24|sendBit)
}

func (e *cqe) isSend() bool {
	if e.failed() {
		return e.opcode() == failedSend
	}
	return e.Kind.Value()&sendBit != 0
}

// decode fills in all but the request's ID, if it knows the opcode.
func (e *cqe) decode(c *driver.Completion) (known bool) {
	*c = driver.Completion{QP: e.qp()}
	switch detail := e.Detail.Value(); {
	case e.failed():
		c.Status, c.VendorError = mlx.StatusOf(uint8(detail>>24)), detail>>16&0xff
	case e.isSend():
		return mlx.Opcode(e.opcode()).Describe(c, e.ByteCount)
	default:
		e.decodeReceive(c)
	}
	return true
}

func (e *cqe) decodeReceive(c *driver.Completion) {
	switch detail := e.Detail.Value(); e.opcode() & packetOpcodeMask {
	case sendLastWithImmediate, sendOnlyWithImmediate:
		c.Kind, c.Immediate, c.HasImmediate = driver.Received, detail, true
	case writeLastWithImmediate, writeOnlyWithImmediate:
		c.Kind, c.Immediate, c.HasImmediate = driver.ReceivedWrite, detail, true
	default:
		c.Kind, c.PKeyIndex = driver.Received, uint16(detail>>16)
	}
	source := e.Source.Value()
	c.Length, c.SourceQP = e.ByteCount.Value(), driver.QPNumber(e.SourceQP.Value()&(1<<24-1))
	c.ServiceLevel, c.HasGRH, c.PathBits, c.SourceLID = uint8(source>>28), source&hasGRH != 0, uint8(source>>16&0x7f), uint16(source)
}
