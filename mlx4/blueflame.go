package mlx4

import (
	"sync/atomic"

	"github.com/rdmaconn/rdmaconn/internal/device/mmio"
)

// blueFlame is the register that takes a whole WQE in place of a doorbell, which
// saves the adapter fetching it. It is two buffers, used in turn, and all the
// queue pairs of a device share it.
type blueFlame struct {
	page *mmio.Page
	// bufferSize is 0 if there is no such register.
	bufferSize int

	// busy guards next, and keeps the lines of two WQEs from mixing. Nobody waits
	// for it: the doorbell does the same job.
	busy uint32
	next int // the offset of the buffer whose turn it is
}

// acquire reserves the register for a WQE of the given size, if it can.
func (b *blueFlame) acquire(size uint) bool {
	return int(size) <= b.bufferSize && atomic.CompareAndSwapUint32(&b.busy, 0, 1)
}

// send writes the lines that hold a WQE. The burst comes after our stores to the
// ring, where the adapter looks if it has to drop the copy, and has left this
// processor on return.
func (b *blueFlame) send(lines []byte) { b.page.Burst(b.next, lines) }

// release passes on the register, and the other buffer.
func (b *blueFlame) release() {
	b.next ^= b.bufferSize
	mmio.Publish32(&b.busy, 0)
}
