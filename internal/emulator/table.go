package emulator

import "syscall"

// A table numbers the objects of one kind. It goes through its whole range
// before it reuses a number, so that a stale one is caught.
type table[T any] struct {
	entries          map[uint32]T
	first, end, next uint32
}

func newTable[T any](first, end uint32) table[T] {
	return table[T]{entries: map[uint32]T{}, first: first, end: end, next: first}
}

// vacancy returns a number that has no entry.
func (t *table[T]) vacancy() (uint32, error) {
	for range t.end - t.first {
		number := t.next
		if t.next++; t.next == t.end {
			t.next = t.first
		}
		if _, taken := t.entries[number]; !taken {
			return number, nil
		}
	}
	return 0, syscall.ENOSPC
}
