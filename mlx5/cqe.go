package mlx5

import (
	"structs"

	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A cqe is a completion queue entry, as in <infiniband/mlx5dv.h>.
type cqe struct {
	_         structs.HostLayout
	_         [17]byte
	PathBits  uint8 `c:"ml_path"`
	_         [4]byte
	SourceLID mlx.BE16 `c:"slid"`
	// Source is two bits for the GRH, the service level, and the sender's QP.
	Source mlx.BE32 `c:"flags_rqpn"`
	_      uint32
	// Name is the queue pair's user index. In version 0 it is the SRQ's number.
	Name      mlx.BE32 `c:"srqn_uidx"`
	Immediate mlx.BE32 `c:"imm_inval_pkey"` // or an invalidated key
	_         uint32
	ByteCount mlx.BE32 `c:"byte_cnt"`
	// Timestamp ends, for a failure, with the vendor's syndrome and the standard one.
	Timestamp mlx.BE64
	// QP has a send's opcode above the queue pair's number.
	QP mlx.BE32 `c:"sop_drop_qpn"`
	// Index is a send's first block, or the slot of an SRQ.
	Index mlx.BE16 `c:"wqe_counter"`
	_     uint8
	Kind  cqeKind `c:"op_own"`
}

const (
	cqeSize = 64
	mask24  = 1<<24 - 1

	// In Source.
	hasGRH = 3 << 28
)

// A cqeKind is the last byte of a CQE, which the adapter writes last.
type cqeKind uint8

const (
	cqeOddLap cqeKind = 1 << 0
	// cqeFormat is not zero in an entry that holds a message, or stands for
	// several. We ask for neither.
	cqeFormat cqeKind = 3 << 2
	// cqeUnwritten is what we put in a new ring.
	cqeUnwritten = cqeKind(opInvalid) << 4
)

// writtenOn says whether the adapter has got to the entry on a lap.
func (k cqeKind) writtenOn(oddLap bool) bool { return (k&cqeOddLap != 0) == oddLap && k < cqeUnwritten }

func (k cqeKind) opcode() cqeOpcode { return cqeOpcode(k >> 4) }

type cqeOpcode uint8

const (
	opSent               cqeOpcode = 0
	opReceivedWrite      cqeOpcode = 1
	opReceived           cqeOpcode = 2
	opReceivedImmediate  cqeOpcode = 3
	opReceivedInvalidate cqeOpcode = 4
	opResized            cqeOpcode = 5
	opSendFailed         cqeOpcode = 13
	opReceiveFailed      cqeOpcode = 14
	opInvalid            cqeOpcode = 15
)

func (o cqeOpcode) isSend() bool { return o == opSent || o == opSendFailed }

func (o cqeOpcode) isReceive() bool {
	return opReceivedWrite <= o && o <= opReceivedInvalidate || o == opReceiveFailed
}

// loadKind is for an entry that the adapter may be writing.
func (e *cqe) loadKind() cqeKind {
	return cqeKind(uverbs.View[mlx.BE32](uverbs.Bytes(e)[cqeSize-4:]).Load())
}

func (e *cqe) qp() driver.QPNumber    { return driver.QPNumber(e.QP.Value() & mask24) }
func (e *cqe) sendOpcode() mlx.Opcode { return mlx.Opcode(e.QP.Value() >> 24) }

// decodeReceive fills in what is particular to a receive that has succeeded. It
// leaves PKeyIndex out: a CQE has at most the key itself.
func (e *cqe) decodeReceive(c *driver.Completion) {
	c.Kind = driver.Received
	switch immediate := e.Immediate.Value(); e.Kind.opcode() {
	case opReceivedWrite:
		c.Kind, c.Immediate, c.HasImmediate = driver.ReceivedWrite, immediate, true
	case opReceivedImmediate:
		c.Immediate, c.HasImmediate = immediate, true
	case opReceivedInvalidate:
		c.Invalidated, c.HasInvalidated = driver.RemoteKey(immediate), true
	}
	source := e.Source.Value()
	c.Length, c.SourceLID, c.PathBits = e.ByteCount.Value(), e.SourceLID.Value(), e.PathBits&0x7f
	c.SourceQP, c.ServiceLevel, c.HasGRH = driver.QPNumber(source&mask24), uint8(source>>24&0xf), source&hasGRH != 0
}

func (e *cqe) decodeFailure(c *driver.Completion) {
	syndromes := uint16(e.Timestamp.Value())
	c.Status, c.VendorError = mlx.StatusOf(uint8(syndromes)), uint32(syndromes>>8)
}
