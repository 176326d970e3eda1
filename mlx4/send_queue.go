package mlx4

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// A sendQueue is read by an adapter that does not wait to be told about a WQE.
// While it is busy with the ring it reads ahead, a line at a time and in any
// order, and runs whatever looks valid. So the first word of each line says
// whether the line is ready, and is stored after the rest of it:
//
//   - in a WQE's first line that is the owner bit, which flips with every lap;
//   - in the others it is a byte count. Until then it holds a stamp, which we put
//     there before the slot comes within the adapter's reach.
type sendQueue struct {
	mlx.WorkQueue
	lines []wqeLine
	step  uint32 // lines in a slot
	spare uint32 // slots
	flags uint32 // those of every control segment
	// The queue pair's number, for the doorbell and for BlueFlame.
	doorbell mlx.BE32
	number   [3]byte
}

func newSendQueue(r mlx.Ring, depth uint32) sendQueue {
	return sendQueue{WorkQueue: mlx.NewWorkQueue(r, depth), lines: uverbs.Elements[wqeLine](r.Memory), step: r.Stride / line, spare: r.Slots - depth}
}

func (s *sendQueue) name(qp driver.QPNumber) {
	s.doorbell = mlx.Big32(uint32(qp) << 8)
	s.number = [3]byte(uverbs.Bytes(&s.doorbell))
}

// firstLine says where in lines the slot for an index begins.
func (s *sendQueue) firstLine(index uint32) int { return int(index*s.step) & (len(s.lines) - 1) }

// owner is the word that hands over the WQE for an index.
func (s *sendQueue) owner(index uint32, op mlx.Opcode) uint32 {
	if s.OddLap(index) {
		return ownerBit | uint32(op)
	}
	return uint32(op)
}

// whole returns all the lines of a WQE.
func (s *sendQueue) whole(at int, size uint) []byte {
	return s.Memory[at*line : at*line+int(mlx.RoundUp(size, line))]
}

// before counts the unsignalled sends ahead of an entry's, which get none of their own.
func (s *sendQueue) before(entry *cqe) uint32 { return uint32(entry.Index.Value() - uint16(s.Tail)) }

// stamp takes back the lines that the last WQE at a slot's first line used. The
// others still have their stamps.
func (s *sendQueue) stamp(at int) {
	lines := s.lines
	for units := lines[at].control().FenceSize & unitsMask; units > line/unit; units -= line / unit {
		at++
		*lines[at].word(0) = stamp
	}
}

// init makes each slot look left over from an odd lap, on which it was full. The
// command that follows is the barrier.
func (s *sendQueue) init() {
	for index := range s.Slots {
		at := s.firstLine(index)
		control := s.lines[at].control()
		control.OwnerOpcode, control.FenceSize = mlx.Big32(ownerBit), uint8(min(s.Stride, maxWQESize)/unit)
		s.stamp(at)
	}
}
