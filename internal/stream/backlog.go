package stream

import "sync"

// A backlog is a queue of bytes on the heap. It holds no memory while empty.
type backlog struct {
	head, tail *block
	length     int
}

type block struct {
	next       *block
	start, end int
	bytes      [16<<10 - 64]byte // with the fields, within a 16 KiB allocation
}

var blocks = sync.Pool{New: func() any { return new(block) }}

func (b *backlog) write(p []byte) {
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

func (b *backlog) grow() {
	fresh := blocks.Get().(*block)
	fresh.next, fresh.start, fresh.end = nil, 0, 0
	if b.tail == nil {
		b.head = fresh
	} else {
		b.tail.next = fresh
	}
	b.tail = fresh
}

func (b *backlog) read(p []byte) (total int) {
	for b.head != nil && total < len(p) {
		n := copy(p[total:], b.head.bytes[b.head.start:b.head.end])
		b.head.start += n
		total += n
		if b.head.start == b.head.end {
			b.dropHead()
		}
	}
	b.length -= total
	return total
}

func (b *backlog) dropHead() {
	spent := b.head
	if b.head = spent.next; b.head == nil {
		b.tail = nil
	}
	blocks.Put(spent)
}

func (b *backlog) discard() {
	for b.head != nil {
		b.dropHead()
	}
	b.length = 0
}
