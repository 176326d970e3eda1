package mlx4

import (
	"structs"
	"unsafe"

	"github.com/rdmaconn/rdmaconn/internal/driver"
)

// A cqe is a completion queue entry, as in <infiniband/mlx4dv.h>.
type cqe struct {
	_         structs.HostLayout
	QP        be32 `c:"vlan_my_qpn"`
	Immediate be32 `c:"immed_rss_invalid"` // or an invalidated key, or a P_Key index
	// Source is the GRH bit, the path bits, and the sender's QP or XRC's SRQ.
	Source be32 `c:"g_mlpath_rqpn"`
	// Link is the service level and the sender's LID, or a timestamp's high bits.
	Link       be32 `c:"ts_47_16"`
	Status     be32
	ByteCount  be32 `c:"byte_cnt"`
	Index      be16 `c:"wqe_index"`
	Syndromes  be16 `c:"checksum"` // of an error: the vendor's, then the standard one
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
	opReceivedWrite      opcode = 0x00
	opReceived           opcode = 0x01
	opReceivedImmediate  opcode = 0x02
	opReceivedInvalidate opcode = 0x03
	opResized            opcode = 0x16
	opFailed             opcode = 0x1e
)

func (k cqeKind) oddLap() bool   { return k&cqeOddLap != 0 }
func (k cqeKind) isSend() bool   { return k&cqeSend != 0 }
func (k cqeKind) opcode() opcode { return opcode(k & opcodeMask) }

// isPlainSend says that a send with no immediate data has succeeded.
func (k cqeKind) isPlainSend() bool { return k&(cqeSend|opcodeMask) == cqeSend|cqeKind(opSend) }

// loadKind is for an entry that the adapter may be writing.
func (e *cqe) loadKind() cqeKind {
	return cqeKind((*[cqeSize / 4]be32)(unsafe.Pointer(e))[cqeSize/4-1].load())
}

func (e *cqe) qp() driver.QPNumber      { return driver.QPNumber(e.QP.value() & mask24) }
func (e *cqe) isXRCReceive() bool       { return e.qp()&xrcQPBit != 0 && !e.Kind.isSend() }
func (e *cqe) xrcSRQ() driver.SRQNumber { return driver.SRQNumber(e.Source.value() & mask24) }

func (e *cqe) timestamp() uint64 {
	return uint64(e.Link.value())<<16 | uint64(e.TimeMiddle)<<8 | uint64(e.TimeLow)
}

// sendResults says what each opcode on the send side stands for.
var sendResults = [opcodeMask + 1]struct {
	kind                      driver.Kind
	known, immediate, counted bool
	length                    uint8
}{
	opSend:            {known: true, kind: driver.Sent},
	opSendInvalidate:  {known: true, kind: driver.Sent},
	opSendImmediate:   {known: true, kind: driver.Sent, immediate: true},
	opWrite:           {known: true, kind: driver.Written},
	opWriteImmediate:  {known: true, kind: driver.Written, immediate: true},
	opRead:            {known: true, kind: driver.Read, counted: true},
	opCompareSwap:     {known: true, kind: driver.CompareSwapped, length: 8},
	opFetchAdd:        {known: true, kind: driver.FetchAdded, length: 8},
	opBindWindow:      {known: true, kind: driver.Bound},
	opLocalInvalidate: {known: true, kind: driver.LocalInvalidated},
}

// decodeSend fills in what is particular to a send, if it knows the opcode.
func (e *cqe) decodeSend(c *driver.Completion) (known bool) {
	result := &sendResults[e.Kind&opcodeMask]
	c.Kind, c.HasImmediate, c.Length = result.kind, result.immediate, uint32(result.length)
	if result.counted {
		c.Length = e.ByteCount.value()
	}
	return result.known
}

// decodeReceive is decodeSend for a receive.
func (e *cqe) decodeReceive(c *driver.Completion, link link) (known bool) {
	immediate := e.Immediate.value()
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
	source := e.Source.value()
	c.Length, c.PKeyIndex = e.ByteCount.value(), uint16(immediate&0x7f)
	c.SourceQP, c.PathBits, c.HasGRH = driver.QPNumber(source&mask24), uint8(source>>24&0x7f), source&hasGRH != 0
	c.ChecksumOK = link.checksums && e.Status.value()&checksumsGood == checksumsGood
	c.SourceLID, c.ServiceLevel = uint16(e.Link.value()), uint8(e.Link.value()>>28)
	if link.ethernet {
		c.ServiceLevel >>= 1 // a VLAN tag's priority has three bits
	}
	return true
}

// decodeFailure fills in the status, if the entry is for a failure. A syndrome
// that has no name still fails its request.
func (e *cqe) decodeFailure(c *driver.Completion) (failed bool) {
	if e.Kind.opcode() != opFailed {
		return false
	}
	syndromes := e.Syndromes.value()
	status, named := statuses[uint8(syndromes)]
	if !named {
		status = driver.GeneralError
	}
	c.Status, c.VendorError = status, uint32(syndromes>>8)
	return true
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
