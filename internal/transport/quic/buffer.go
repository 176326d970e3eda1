package quic

import (
	"slices"
	"sync"
)

type chunk [16 << 10]byte

var chunks = sync.Pool{New: func() any { return new(chunk) }}

// A buffer is a queue of bytes that holds no memory while it is empty.
type buffer struct {
	chunks []*chunk
	start  int // in the first chunk
	length int
}

func (b *buffer) write(p []byte) {
	for len(p) > 0 {
		end := (b.start + b.length) % len(chunk{})
		if end == 0 {
			b.chunks = append(b.chunks, chunks.Get().(*chunk))
		}
		n := copy(b.chunks[len(b.chunks)-1][end:], p)
		b.length += n
		p = p[n:]
	}
}

func (b *buffer) read(p []byte) (total int) {
	for p = p[:min(len(p), b.length)]; total < len(p); {
		n := copy(p[total:], b.chunks[0][b.start:])
		total, b.start, b.length = total+n, b.start+n, b.length-n
		if b.start == len(chunk{}) || b.length == 0 {
			chunks.Put(b.chunks[0])
			b.chunks, b.start = slices.Delete(b.chunks, 0, 1), 0
		}
	}
	return total
}
