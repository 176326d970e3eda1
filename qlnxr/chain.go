package qlnxr

import (
	"encoding/binary"
	"math/bits"

	"github.com/rdmaconn/rdmaconn/internal/kernel/uverbs"
)

// le is the byte order of all that the firmware reads and writes.
var le = binary.LittleEndian

const elementSize = 16

// An element is the unit of a work queue's ring.
type element [elementSize]byte

// reverseWords stores an element's two words with their bytes reversed, which is
// how the firmware wants inline data, and the doorbell block a descriptor.
func (e *element) reverseWords(from *element) {
	first, second := le.Uint64(from[:8]), le.Uint64(from[8:])
	le.PutUint64(e[:8], bits.ReverseBytes64(first))
	le.PutUint64(e[8:], bits.ReverseBytes64(second))
}

// A chain is the producer's end of a ring of elements. It fills whole pages, so
// its length is seldom a power of two, and a descriptor may wrap half way.
//
// No element says whether it is valid: the adapter reads as many descriptors as
// it has been told of. Nor does a chain know what has been consumed. It has room
// for a full queue of the largest descriptors, so counting requests is enough.
type chain struct {
	memory   []byte
	elements []element // the same memory
	next     int       // the first that is free
}

func (c *chain) alloc(res *resources, elements int) (err error) {
	if c.memory, err = res.allocRing(elements * elementSize); err == nil {
		c.elements = uverbs.Elements[element](c.memory)
	}
	return err
}

// produce returns the next element, which still holds the last lap's bytes.
func (c *chain) produce() *element {
	e := &c.elements[c.next]
	c.next = c.after(c.next)
	return e
}

func (c *chain) after(index int) int {
	if index++; index == len(c.elements) {
		return 0
	}
	return index
}
