package socket

import "sync"

// A Buffer is a queue of bytes on the heap. It holds no memory while it is empty.
type Buffer struct {
	head, tail *block
	length     int
}

type block struct {
	next       *block
	start, end int
	bytes      [16<<10 - 64]byte // with the fields, within a 16 KiB allocation
}

var blocks = sync.Pool{New: func() any { return new(block) }}

// Len returns how many bytes it holds.
func (b *Buffer) Len() int { return b.length }

// Append copies p to the end.
func (b *Buffer) Append(p []byte) {
	b.length += len(p)
	for len(p) > 0 {
		if b.tail == nil || b.tail.end == len(b.tail.bytes) {
			b.grow()
		}
		n := copy(b.tail.bytes[b.tail.end:], p)
		b.tail.end += n
		p = p[n:]
	}
}

func (b *Buffer) grow() {
	fresh := blocks.Get().(*block)
	fresh.next, fresh.start, fresh.end = nil, 0, 0
	if b.tail == nil {
		b.head = fresh
	} else {
		b.tail.next = fresh
	}
	b.tail = fresh
}

// Take moves the oldest bytes to p, and returns how many.
func (b *Buffer) Take(p []byte) int {
	if b.length == 0 {
		return 0
	}
	return b.Drop(b.Peek(p))
}

// Peek is Take, but leaves the bytes in the buffer.
func (b *Buffer) Peek(p []byte) (total int) {
	for next := b.head; next != nil && total < len(p); next = next.next {
		total += copy(p[total:], next.bytes[next.start:next.end])
	}
	return total
}

// Front returns the oldest bytes where they lie. There must be some.
func (b *Buffer) Front() []byte { return b.head.bytes[b.head.start:b.head.end] }

// Drop returns how many of count bytes there were.
func (b *Buffer) Drop(count int) int {
	count = min(count, b.length)
	b.length -= count
	for left := count; left > 0; {
		n := min(left, b.head.end-b.head.start)
		left -= n
		if b.head.start += n; b.head.start == b.head.end {
			b.dropHead()
		}
	}
	return count
}

func (b *Buffer) dropHead() {
	spent := b.head
	if b.head = spent.next; b.head == nil {
		b.tail = nil
	}
	blocks.Put(spent)
}
