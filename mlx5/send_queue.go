package mlx5

import (
	"github.com/rdmaconn/rdmaconn/internal/device/driver"
	"github.com/rdmaconn/rdmaconn/internal/device/mlx"
	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
)

// blocksPosted is the word of a queue pair's record that follows the send ring.
const blocksPosted = 1

// A sendQueue is read by the adapter as far as the record says, and no further.
// So a WQE has no owner bit, and its bytes can be stored in any order.
//
// The requests from tail up to head are outstanding. Posting owns head and polling
// owns tail. They run at once, so each publishes its own index after it has dealt
// with sends, and loads the other's.
type sendQueue struct {
	ring     mlx.Ring
	record   *mlx.BE32
	register *sendRegister

	number    uint64   // the queue pair's, placed for a control segment
	flags     [8]uint8 // a control segment's, for each combination of a request's
	datagrams bool

	nextBlock  uint16 // runs freely, as in the record
	sends      []send // a power of two of them
	depth      uint32
	head, tail uint32
}

// A send is what we keep of a request. A CQE names it by its first block.
type send struct {
	id    driver.RequestID
	block uint16
}

func newSendQueue(r mlx.Ring, depth uint32, record *mlx.Record, signalAll bool) sendQueue {
	s := sendQueue{ring: r, record: &record[blocksPosted], sends: make([]send, mlx.PowerOfTwo(depth)), depth: depth}
	for flags := range driver.SendFlags(len(s.flags)) {
		if flags&driver.Signaled != 0 || signalAll {
			s.flags[flags] |= flagCompletion
		}
		if flags&driver.Solicited != 0 {
			s.flags[flags] |= flagSolicited
		}
		if flags&driver.Fence != 0 {
			s.flags[flags] |= flagFence
		}
	}
	return s
}

// offset is where nextBlock is in the ring.
func (s *sendQueue) offset() uint { return uint(s.nextBlock) * blockSize & uint(len(s.ring.Memory)-1) }

func (s *sendQueue) send(index uint32) *send { return &s.sends[int(index)&(len(s.sends)-1)] }

// room is how many more requests can be posted.
func (s *sendQueue) room() int { return int(s.depth - (s.head - mmio.Load32(&s.tail))) }

// push makes the WQE at nextBlock outstanding, and moves past it. It must come
// before the record does, or the completion could look like a forgery.
func (s *sendQueue) push(id driver.RequestID, size uint) {
	*s.send(s.head) = send{id, s.nextBlock}
	s.nextBlock += uint16((size + blockSize - 1) / blockSize)
	mmio.Publish32(&s.head, s.head+1)
}

// retire ends the outstanding request that begins at a block, and with it the
// unsignalled ones before it, which have no CQEs of their own.
func (s *sendQueue) retire(block uint16) (id driver.RequestID, outstanding bool) {
	for index, head := s.tail, mmio.Load32(&s.head); index != head; index++ {
		if sent := *s.send(index); sent.block == block {
			mmio.Publish32(&s.tail, index+1)
			return sent.id, true
		}
	}
	return 0, false
}
