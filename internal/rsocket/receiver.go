package rsocket

import (
	"encoding/binary"
	"fmt"
)

// A Receiver accounts for our window, which the peer fills as two buffers in
// turn, and for the credits that we have granted.
type Receiver struct {
	window Buffer
	half   uint64

	// Positions in the stream: consumed ≤ arrived ≤ published ≤ consumed + window.
	consumed, arrived, published uint64

	received, limit sequence
	credits         sequence

	peerTable Buffer
	peerOrder binary.ByteOrder
}

// Receives returns how many receives must be posted to back so many credits.
func Receives(credits uint16) int { return int(credits) + controlMargin }

// NewReceiver accounts for a window of an even length.
func NewReceiver(window Buffer, credits uint16) Receiver {
	half := uint64(window.Length / 2)
	return Receiver{window: window, half: half, published: half, credits: sequence(credits), limit: sequence(credits)}
}

// Hello introduces the receiver, and our table of TableSize bytes.
func (r *Receiver) Hello(table Buffer, extension Extension) Hello {
	table.Length = TableEntries
	return Hello{Credits: uint16(r.credits), Table: table, First: r.buffer(0), Extension: extension}
}

// Meet learns from the peer's checked Hello where our descriptors go.
func (r *Receiver) Meet(peer Hello) {
	r.peerTable, r.peerOrder = peer.Table, binary.LittleEndian
	if peer.BigEndian {
		r.peerOrder = binary.BigEndian
	}
}

// buffer returns the half of the window that starts at a position.
func (r *Receiver) buffer(position uint64) Buffer {
	return Buffer{Address: r.window.Address + uint64(r.offset(position)), Key: r.window.Key, Length: uint32(r.half)}
}

func (r *Receiver) offset(position uint64) int { return int(position % (2 * r.half)) }

// Arrive takes in an OpData that came with length bytes, and returns their
// offset in the window.
func (r *Receiver) Arrive(message Message, length int) (offset int, err error) {
	room := min(r.published-r.arrived, r.half-r.arrived%r.half)
	switch announced := message.Value(); {
	case r.received == r.limit:
		return 0, Violation("it sent data in excess of its credits")
	case announced == 0:
		return 0, Violation("it sent a data message of no bytes")
	case uint64(announced) > room:
		return 0, Violation(fmt.Sprintf("it announced %d bytes, beyond the %d left in the window", announced, room))
	case announced != length:
		return 0, Violation(fmt.Sprintf("it announced %d bytes and sent %d", announced, length))
	}
	offset = r.offset(r.arrived)
	r.received++
	r.arrived += uint64(length)
	return offset, nil
}

// Unread returns how many bytes have arrived and are not consumed.
func (r *Receiver) Unread() int { return int(r.arrived - r.consumed) }

// Oldest returns the range of the window that holds the oldest unread bytes.
// It stays within one buffer.
func (r *Receiver) Oldest() (start, end int) {
	start = r.offset(r.consumed)
	return start, start + min(r.Unread(), int(r.half-r.consumed%r.half))
}

// Consume frees the first length bytes of Oldest.
func (r *Receiver) Consume(length int) { r.consumed += uint64(length) }

// Full reports whether the peer must wait until bytes are consumed.
func (r *Receiver) Full() bool { return r.arrived == r.published && !r.canPublish() }

func (r *Receiver) canPublish() bool { return r.published-r.consumed <= r.half }

// Goodbye returns the extension's Disconnect, which says how much has arrived.
func (r *Receiver) Goodbye() Message { return Disconnect.after(r.received) }

// An Update gives the peer more credits, and perhaps a buffer.
type Update struct {
	Message Message
	// If Entry has a Length, the range from Offset of the caller's scratch memory
	// is to be written there, with the message.
	Entry  Buffer
	Offset int
}

// Update returns what the peer should now be told, if anything. A descriptor is
// encoded in scratch, which has TableSize bytes. Its place there is not used
// again until the peer has filled that buffer, and so has had the descriptor.
//
// Credits return when a message arrives, not when it is read: its bytes are in
// the window by then, and its receive is posted again.
func (r *Receiver) Update(scratch []byte) (update Update, due bool) {
	if r.canPublish() {
		ordinal := r.published / r.half
		update.Offset = int(ordinal%TableEntries) * DescriptorSize
		update.Entry = Buffer{
			Address: r.peerTable.Address + ordinal%uint64(r.peerTable.Length)*DescriptorSize,
			Key:     r.peerTable.Key,
			Length:  DescriptorSize,
		}
		r.buffer(r.published).encode(scratch[update.Offset:], r.peerOrder)
		r.published += r.half
	} else if r.limit-r.received > r.credits/2 {
		return Update{}, false
	}
	r.limit = r.received + r.credits
	update.Message = grant(r.limit)
	return update, true
}
