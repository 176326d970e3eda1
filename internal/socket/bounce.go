package socket

import "sync/atomic"

// A View is memory that a caller may use with no lock held.
type View struct {
	Bytes []byte
}

// A Bounce is a view, with a bounce buffer for it.
type Bounce struct {
	View
	Buffer []byte
}

// Bounces are one connection's, so that a slice which a program has kept never shows the
// bytes of another. They need no lock.
type Bounces struct{ kept [2]atomic.Pointer[Bounce] }

// TakeBounce returns one of at least size bytes.
func (b *Bounces) TakeBounce(size int) *Bounce {
	for i := range b.kept {
		if own := b.kept[i].Swap(nil); own != nil && len(own.Buffer) >= size {
			return own
		}
	}
	return &Bounce{Buffer: make([]byte, size)}
}

// KeepBounce saves one for the next call.
func (b *Bounces) KeepBounce(own *Bounce) {
	own.View = View{}
	_ = b.kept[0].CompareAndSwap(nil, own) || b.kept[1].CompareAndSwap(nil, own)
}
