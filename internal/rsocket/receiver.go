package rsocket

import (
	"encoding/binary"
	"fmt"
)

// A Window is memory for the peer's bytes. Its two halves are published in turn.
type Window struct {
	Bytes   []byte
	Address uint64
	Key     uint32
}

func (w Window) half(ordinal uint64) ([]byte, Buffer) {
	length := len(w.Bytes) / 2
	offset := int(ordinal%2) * length
	return w.Bytes[offset:][:length], Buffer{Address: w.Address + uint64(offset), Key: w.Key, Length: uint32(length)}
}

// A Receiver accounts for the buffers that we have published, and the credits
// that we have granted.
type Receiver struct {
	window    Window
	published uint64 // how many buffers, the first one included

	// current and next are what is not yet consumed of the published buffers.
	// Their first unread bytes have arrived.
	current, next []byte
	unread        int

	received, limit sequence
	credits         sequence

	peerTable Buffer
	peerOrder binary.ByteOrder
}

// NewReceiver returns a receiver whose Hello publishes the first half of window.
func NewReceiver(window Window, credits uint16) Receiver {
	first, _ := window.half(0)
	return Receiver{window: window, published: 1, current: first, credits: sequence(credits), limit: sequence(credits)}
}

// Hello introduces the receiver, and our table of TableSize bytes.
func (r *Receiver) Hello(table Buffer, extension Extension) Hello {
	table.Length = TableEntries
	_, first := r.window.half(0)
	return Hello{Credits: uint16(r.credits), Table: table, First: first, Extension: extension}
}

// Meet learns from the peer's checked Hello where our descriptors go.
func (r *Receiver) Meet(peer Hello) {
	r.peerTable, r.peerOrder = peer.Table, binary.LittleEndian
	if peer.BigEndian {
		r.peerOrder = binary.BigEndian
	}
}

// MoveTo makes later publications come from another window. What has been
// published cannot be taken back, so the old one stays in use for a while.
func (r *Receiver) MoveTo(window Window) { r.window = window }

// Arrive takes in an OpData that came with length bytes, and returns their place.
func (r *Receiver) Arrive(message Message, length int) ([]byte, error) {
	var room []byte
	if r.unread < len(r.current) {
		room = r.current[r.unread:]
	} else {
		room = r.next[r.unread-len(r.current):]
	}
	switch announced := message.Value(); {
	case r.received == r.limit:
		return nil, Violation("it sent data in excess of its credits")
	case announced == 0:
		return nil, Violation("it sent a data message of no bytes")
	case announced > len(room):
		return nil, Violation(fmt.Sprintf("it announced %d bytes, beyond the %d left in the window", announced, len(room)))
	case announced != length:
		return nil, Violation(fmt.Sprintf("it announced %d bytes and sent %d", announced, length))
	}
	r.received++
	r.unread += length
	return room[:length], nil
}

// Unread returns how many bytes have arrived and are not consumed.
func (r *Receiver) Unread() int { return r.unread }

// Oldest returns the unread bytes of the older buffer.
func (r *Receiver) Oldest() []byte { return r.current[:min(r.unread, len(r.current))] }

// Consume frees the first length bytes of Oldest.
func (r *Receiver) Consume(length int) {
	r.unread -= length
	if r.current = r.current[length:]; len(r.current) == 0 {
		r.current, r.next = r.next, nil
	}
}

// Full reports whether the peer must wait until bytes are consumed.
func (r *Receiver) Full() bool { return r.next != nil && r.unread == len(r.current)+len(r.next) }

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
	if r.next == nil {
		update = r.publish(scratch)
	} else if r.limit-r.received > r.credits/2 {
		return Update{}, false
	}
	r.limit = r.received + r.credits
	update.Message = grant(r.limit)
	return update, true
}

func (r *Receiver) publish(scratch []byte) Update {
	ordinal := r.published
	r.published++
	bytes, descriptor := r.window.half(ordinal)
	if r.current == nil {
		r.current = bytes
	} else {
		r.next = bytes
	}
	offset := int(ordinal%TableEntries) * DescriptorSize
	descriptor.encode(scratch[offset:], r.peerOrder)
	entry := r.peerTable.Address + ordinal%uint64(r.peerTable.Length)*DescriptorSize
	return Update{Offset: offset, Entry: Buffer{Address: entry, Key: r.peerTable.Key, Length: DescriptorSize}}
}
