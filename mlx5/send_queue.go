package mlx5

import (
	"github.com/rdmaconn/rdmaconn/internal/driver"
	"github.com/rdmaconn/rdmaconn/internal/mlx"
	"github.com/rdmaconn/rdmaconn/internal/mmio"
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
	blocks   []block
	record   *mlx.BE32
	register *sendRegister

	// What all control segments have in common.
	number    uint64
	flags     uint8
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

func newSendQueue(r mlx.Ring, depth uint32, record *mlx.Record) sendQueue {
	return sendQueue{
		ring: r, blocks: mlx.Elements[block](r), record: &record[blocksPosted],
		sends: make([]send, mlx.PowerOfTwo(depth)), depth: depth,
	}
}

func (s *sendQueue) send(index uint32) *send { return &s.sends[int(index)&(len(s.sends)-1)] }

// room is how many more requests can be posted.
func (s *sendQueue) room() int { return int(s.depth - (s.head - mmio.Load32(&s.tail))) }

// push makes the request at nextBlock outstanding. It must come before the adapter
// can see the request, or its completion could look like a forgery.
func (s *sendQueue) push(id driver.RequestID) {
	*s.send(s.head) = send{id, s.nextBlock}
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
