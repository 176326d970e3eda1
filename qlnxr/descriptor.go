package qlnxr

import "github.com/rdmaconn/rdmaconn/internal/device/driver"

// A send descriptor is a run of elements:
//
//	bytes    0-3         4-7      8-11        12    13     14    15
//	header   immediate   length   remote SRQ  type  flags  size  previous size
//	target   remote address       remote key  (zero)
//	operands compare              swap or add                    (atomics only)
//	data     a segment each, or 16 inline bytes each
//
// Sizes count elements. A field that an operation does not use is not written,
// just as the vendor's library leaves it.

// The firmware's limits.
const (
	maxSegments = 4
	maxInline   = 256
	maxMessage  = 1<<31 - 1
	// maxSendElements is the size of a descriptor with maxInline bytes.
	maxSendElements = 2 + maxInline/elementSize
	// maxRecvKey is the largest key that leaves room for the count beside it.
	maxRecvKey = 1<<26 - 1
)

// Offsets in a header.
const (
	headerImmediate    = 0
	headerLength       = 4
	headerRemoteSRQ    = 8
	headerType         = 12
	headerFlags        = 13
	headerSize         = 14
	headerPreviousSize = 15
)

// Bits of a header's flags.
const (
	flagSignaled  = 1 << 0
	flagFence     = 1 << 1
	flagSolicited = 1 << 3
	flagInline    = 1 << 4
)

// A trait is something that an operation's descriptor has.
type trait uint8

const (
	hasImmediate trait = 1 << iota
	hasInvalidate
	hasTarget
	hasOperands
	// hasPayload marks data that goes to the peer, and so may be inline.
	hasPayload
)

// An operation is all that differs among the kinds of send request. Only the
// zero value has no traits.
type operation struct {
	traits    trait
	wqeType   uint8
	completes driver.Kind
	// packet is InfiniBand's opcode for the whole message in one packet.
	packet uint8
}

var operations = [...]operation{
	driver.OpSend:           {hasPayload, 0, driver.Sent, 0x04},
	driver.OpSendImmediate:  {hasPayload | hasImmediate, 1, driver.Sent, 0x05},
	driver.OpSendInvalidate: {hasPayload | hasInvalidate, 2, driver.Sent, 0x17},
	driver.OpWrite:          {hasPayload | hasTarget, 3, driver.Written, 0x0a},
	driver.OpWriteImmediate: {hasPayload | hasTarget | hasImmediate, 4, driver.Written, 0x0b},
	driver.OpRead:           {hasTarget, 5, driver.Read, 0},
	driver.OpCompareSwap:    {hasTarget | hasOperands, 6, driver.CompareSwapped, 0},
	driver.OpFetchAdd:       {hasTarget | hasOperands, 7, driver.FetchAdded, 0},
}

func (o *operation) has(traits trait) bool { return o.traits&traits != 0 }

// putInline adds at least one inline byte, and says how many elements it took.
func (c *chain) putInline(data []byte) (elements uint8) {
	elements = uint8(uint(len(data)+elementSize-1) / elementSize)
	next := c.next
	for ; len(data) > elementSize; data = data[elementSize:] {
		c.elements[next].reverseWords((*element)(data))
		next = c.after(next)
	}
	c.next = next
	tail := c.produce()
	if len(data) == elementSize {
		tail.reverseWords((*element)(data))
	} else {
		copy(tail[:], data)
		tail.reverseWords(tail)
	}
	return elements
}

// putGather adds a segment of a send descriptor.
func (c *chain) putGather(segment driver.Segment) {
	e := c.produce()
	le.PutUint32(e[0:], segment.Length)
	le.PutUint64(e[4:], segment.Address)
	le.PutUint32(e[12:], uint32(segment.Key))
}

// putScatter adds a segment of a receive descriptor, whose fields come in
// another order. Above the key, a receive queue's first segment has the count.
func (c *chain) putScatter(segment driver.Segment, count int) {
	e := c.produce()
	le.PutUint64(e[0:], segment.Address)
	le.PutUint32(e[8:], segment.Length)
	le.PutUint32(e[12:], uint32(segment.Key)|uint32(count)*(maxRecvKey+1))
}

// putOperands adds the third element of an atomic.
func (c *chain) putOperands(request *driver.SendRequest) {
	e := c.produce()
	if request.Op == driver.OpFetchAdd {
		le.PutUint64(e[8:], request.Add)
		return
	}
	le.PutUint64(e[0:], request.Compare)
	le.PutUint64(e[8:], request.Swap)
}
