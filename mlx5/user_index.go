package mlx5

import (
	"math/bits"
	"slices"
	"sync"
)

// noUserIndex is what the kernel wants to hear if CQEs are of version 0.
const noUserIndex = mask24

// userIndices names queue pairs for CQEs of version 1, which repeat the name. An
// adapter runs out of queue pairs before the 24 bits are used up.
type userIndices struct {
	mu    sync.Mutex
	taken []uint64 // a bit each
}

// take returns the lowest free index, or noUserIndex if u is nil.
func (u *userIndices) take() uint32 {
	if u == nil {
		return noUserIndex
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	word := slices.IndexFunc(u.taken, func(taken uint64) bool { return ^taken != 0 })
	if word < 0 {
		word, u.taken = len(u.taken), append(u.taken, 0)
	}
	bit := bits.TrailingZeros64(^u.taken[word])
	u.taken[word] |= 1 << bit
	return uint32(64*word + bit)
}

func (u *userIndices) release(index uint32) {
	if u == nil {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.taken[index/64] &^= 1 << (index % 64)
}
