package mlx4

import (
	"structs"
	"unsafe"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
)

// A cqe is a completion queue entry, as in <infiniband/mlx4dv.h>.
type cqe struct {
	_         structs.HostLayout
	QP        mlx.BE32 `c:"vlan_my_qpn"`
	Immediate mlx.BE32 `c:"immed_rss_invalid"` // or an invalidated key, or a P_Key index
	// Source is the GRH bit, the path bits, and the sender's QP or XRC's SRQ.
	Source mlx.BE32 `c:"g_mlpath_rqpn"`
	// Link is the service level and the sender's LID, or a timestamp's high bits.
	Link       mlx.BE32 `c:"ts_47_16"`
	Status     mlx.BE32
	ByteCount  mlx.BE32 `c:"byte_cnt"`
	Index      mlx.BE16 `c:"wqe_index"`
	Syndromes  mlx.BE16 `c:"checksum"` // of an error: the vendor's, then the standard one
	_          uint8
	TimeMiddle uint8   `c:"ts_15_8"`
	TimeLow    uint8   `c:"ts_7_0"`
	Kind       cqeKind `c:"owner_sr_opcode"`
}

const (
	cqeSize      = 32
	maxCQEStride = 256
	mask24       = 1<<24 - 1

	// xrcQPBit is set in the number of every XRC receiver.
	xrcQPBit = 1 << 23
	// In Source.
	hasGRH = 1 << 31
	// In Status: the packet is IPv4, and its two checksums are good.
	checksumsGood = 1<<22 | 1<<28 | 1<<2
)

// A cqeKind is the last byte of a CQE, which the adapter writes last.
type cqeKind uint8

const (
	cqeOddLap  cqeKind = 1 << 7
	cqeSend    cqeKind = 1 << 6
	opcodeMask cqeKind = 0x1f
)

// The opcodes that only CQEs have.
const (
	opReceivedWrite      mlx.Opcode = 0x00
	opReceived           mlx.Opcode = 0x01
	opReceivedImmediate  mlx.Opcode = 0x02
	opReceivedInvalidate mlx.Opcode = 0x03
	opResized            mlx.Opcode = 0x16
	opFailed             mlx.Opcode = 0x1e
)

func (k cqeKind) oddLap() bool       { return k&cqeOddLap != 0 }
func (k cqeKind) isSend() bool       { return k&cqeSend != 0 }
func (k cqeKind) opcode() mlx.Opcode { return mlx.Opcode(k & opcodeMask) }

// isPlainSend says that a send with no immediate data has succeeded.
func (k cqeKind) isPlainSend() bool { return k&(cqeSend|opcodeMask) == cqeSend|cqeKind(mlx.OpSend) }

// loadKind is for an entry that the adapter may be writing.
func (e *cqe) loadKind() cqeKind {
	return cqeKind((*[cqeSize / 4]mlx.BE32)(unsafe.Pointer(e))[cqeSize/4-1].Load())
}

func (e *cqe) qp() driver.QPNumber      { return driver.QPNumber(e.QP.Value() & mask24) }
func (e *cqe) isXRCReceive() bool       { return e.qp()&xrcQPBit != 0 && !e.Kind.isSend() }
func (e *cqe) xrcSRQ() driver.SRQNumber { return driver.SRQNumber(e.Source.Value() & mask24) }

func (e *cqe) timestamp() uint64 {
	return uint64(e.Link.Value())<<16 | uint64(e.TimeMiddle)<<8 | uint64(e.TimeLow)
}

// decodeSend fills in what is particular to a send, if it knows the opcode.
func (e *cqe) decodeSend(c *driver.Completion) (known bool) {
	return e.Kind.opcode().Describe(c, e.ByteCount)
}

// decodeReceive is decodeSend for a receive.
func (e *cqe) decodeReceive(c *driver.Completion, link link) (known bool) {
	immediate := e.Immediate.Value()
	switch e.Kind.opcode() {
	case opReceived:
		c.Kind = driver.Received
	case opReceivedImmediate:
		c.Kind, c.Immediate, c.HasImmediate = driver.Received, immediate, true
	case opReceivedInvalidate:
		c.Kind, c.Invalidated, c.HasInvalidated = driver.Received, driver.RemoteKey(immediate), true
	case opReceivedWrite:
		c.Kind, c.Immediate, c.HasImmediate = driver.ReceivedWrite, immediate, true
	default:
		return false
	}
	source := e.Source.Value()
	c.Length, c.PKeyIndex = e.ByteCount.Value(), uint16(immediate&0x7f)
	c.SourceQP, c.PathBits, c.HasGRH = driver.QPNumber(source&mask24), uint8(source>>24&0x7f), source&hasGRH != 0
	c.ChecksumOK = link.checksums && e.Status.Value()&checksumsGood == checksumsGood
	c.SourceLID, c.ServiceLevel = uint16(e.Link.Value()), uint8(e.Link.Value()>>28)
	if link.ethernet {
		c.ServiceLevel >>= 1 // a VLAN tag's priority has three bits
	}
	return true
}

// decodeFailure fills in the status, if the entry is for a failure.
func (e *cqe) decodeFailure(c *driver.Completion) (failed bool) {
	if e.Kind.opcode() != opFailed {
		return false
	}
	syndromes := e.Syndromes.Value()
	c.Status, c.VendorError = mlx.StatusOf(uint8(syndromes)), uint32(syndromes>>8)
	return true
}
