// Package rsocket is librdmacm's stream protocol and our extension of it, as
// pure code: what the messages look like, and what each end may send.
// docs/reference/protocol.md describes it.
//
// Whatever comes from the peer is checked here, and a Violation says what was
// wrong with it.
package rsocket

import (
	"encoding/binary"
	"fmt"
	"math"
	"syscall"
)

// A Violation is something that the protocol does not allow a peer to do. It
// matches EPROTO.
type Violation string

func (v Violation) Error() string { return "the peer broke the rsocket protocol: " + string(v) }

// Unwrap returns EPROTO.
func (Violation) Unwrap() error { return syscall.EPROTO }

// A Message is the immediate data of a request: an Op and a 29-bit value.
type Message uint32

// Op says what a Message means.
type Op uint8

// The operations that a peer may send.
const (
	// OpData says how many bytes of the stream came with the message.
	OpData Op = 0
	// OpDataGrant is OpData that also returns credits. It belongs to the extension.
	OpDataGrant Op = 1
	// OpDataAsk is OpDataGrant that asks for a grant at once, and may have no bytes. A grant
	// shows what the peer's library has taken in.
	OpDataAsk Op = 2
	// OpGrant carries a new limit on data messages. If bytes came with it, they
	// are the descriptor of the next buffer.
	OpGrant Op = 4
	// OpMap names an entry in the table of mappings, which came with it. It uses a credit.
	OpMap Op = 6
	// OpControl is one of the messages below.
	OpControl Op = 7
)

const (
	valueBits = 29
	// MaxData is the most bytes that one message can announce.
	MaxData = 1<<valueBits - 1

	control = Message(OpControl) << valueBits
	// Disconnect ends both directions in good order.
	Disconnect = control
	// Shutdown ends the sender's direction.
	Shutdown = control | 2
	// Recall asks for all published buffers back. It belongs to the extension.
	Recall = control | 4
	// Returned answers that nothing more will be written to them.
	Returned = control | 5

	// An OpDataGrant has a count of credits above its length.
	shortLengthBits = 21
	maxShortLength  = 1<<shortLengthBits - 1
	maxCarried      = MaxData >> shortLengthBits
)

// Data announces bytes of the stream.
func Data(length int) Message { return Message(length) }

// Asking turns the message of less than 2 MiB of data into an OpDataAsk.
func (m Message) Asking() Message { return m&MaxData | Message(OpDataAsk)<<valueBits }

// Split takes an OpDataGrant or an OpDataAsk apart.
func (m Message) Split() (data Message, credits int) {
	return m & maxShortLength, m.Value() >> shortLengthBits
}

func grant(limit sequence) Message { return Message(OpGrant)<<valueBits | Message(limit) }

// Op returns the message's operation, which may be none that we know.
func (m Message) Op() Op { return Op(m >> valueBits) }

// Value returns the rest of the message.
func (m Message) Value() int { return int(m & MaxData) }

// A Buffer is a range of one end's memory that the other may write.
type Buffer struct {
	Address uint64
	Key     uint32
	Length  uint32
}

// DescriptorSize is the size of an encoded Buffer.
const DescriptorSize = 16

func decodeBuffer(raw []byte, order binary.ByteOrder) Buffer {
	return Buffer{Address: order.Uint64(raw), Key: order.Uint32(raw[8:]), Length: order.Uint32(raw[12:])}
}

func (b Buffer) encode(raw []byte, order binary.ByteOrder) {
	order.PutUint64(raw, b.Address)
	order.PutUint32(raw[8:], b.Key)
	order.PutUint32(raw[12:], b.Length)
}

func checkRange(what string, address, length uint64) error {
	switch {
	case length == 0:
		return Violation(what + " is empty")
	case address > math.MaxUint64-length:
		return Violation(fmt.Sprintf("%s of %d bytes at %#x overflows the address space", what, length, address))
	}
	return nil
}
