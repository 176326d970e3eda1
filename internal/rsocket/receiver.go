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
	current, next       []byte
	currentKey, nextKey uint32
	unread              int
	recall              recallState

	received, limit sequence
	credits         sequence
	asked           bool // for a grant

	peerTable Buffer
	peerOrder binary.ByteOrder
}

type recallState uint8

const (
	noRecall recallState = iota
	recallDue
	recallSent
)

// NewReceiver returns a receiver whose Hello publishes the first half of window.
func NewReceiver(window Window, credits uint16) Receiver {
	first, _ := window.half(0)
	return Receiver{
		window: window, published: 1, current: first, currentKey: window.Key,
		credits: sequence(credits), limit: sequence(credits),
	}
}

// Hello introduces the receiver, and our table of TableSize bytes.
func (r *Receiver) Hello(table Buffer, extension Extension) Hello {
	table.Length = TableEntries
	_, first := r.window.half(0)
	return Hello{Credits: uint16(r.credits), Table: table, First: first, Extension: extension}
}

// Meet learns from the peer's checked Hello where our descriptors go.
func (r *Receiver) Meet(peer Hello) {
	r.peerTable, r.peerOrder = peer.Table, peer.Order()
}

// MoveTo makes later publications come from another window. What has been
// published cannot be taken back, so the old one stays in use for a while.
func (r *Receiver) MoveTo(window Window) { r.window = window }

// Uses reports whether any of a window is published, or holds unread bytes.
func (r *Receiver) Uses(key uint32) bool { return r.OldestIn(key) || r.next != nil && r.nextKey == key }

// OldestIn reports whether the older buffer belongs to a window.
func (r *Receiver) OldestIn(key uint32) bool { return r.current != nil && r.currentKey == key }

// Recall makes a Recall due, which only a peer with the extension may be sent.
// Nothing is published until it has answered.
func (r *Receiver) Recall() { r.recall = max(r.recall, recallDue) }

// Returned takes in the answer. Unread bytes go to keep, because their buffers
// are no longer accounted for.
func (r *Receiver) Returned(keep func([]byte)) error {
	if r.recall != recallSent {
		return Violation("it returned buffers that were not recalled")
	}
	for r.unread > 0 {
		keep(r.Oldest())
		r.Consume(len(r.Oldest()))
	}
	r.current, r.next, r.recall = nil, nil, noRecall
	return nil
}

// Announce returns the message for data of our own to a peer with the extension.
// It carries the credits that are due, which spares most grants.
func (r *Receiver) Announce(length int) Message {
	credits := min(r.received+r.credits-r.limit, maxCarried)
	if credits == 0 || length > maxShortLength {
		return Data(length)
	}
	r.limit += credits
	return Message(OpDataGrant)<<valueBits | Message(credits)<<shortLengthBits | Message(length)
}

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

// Ask makes a grant due.
func (r *Receiver) Ask() { r.asked = true }

// UseCredit takes in a message that has no data. Its credit returns as that of data does.
func (r *Receiver) UseCredit() error {
	if r.received == r.limit {
		return Violation("it sent a message in excess of its credits")
	}
	r.received++
	return nil
}

// Unread returns how many bytes have arrived and are not consumed.
func (r *Receiver) Unread() int { return r.unread }

// Oldest returns the unread bytes of the older buffer.
func (r *Receiver) Oldest() []byte { return r.current[:min(r.unread, len(r.current))] }

// Consume frees the first length bytes of Oldest.
func (r *Receiver) Consume(length int) {
	r.unread -= length
	if r.current = r.current[length:]; len(r.current) == 0 {
		r.current, r.currentKey, r.next = r.next, r.nextKey, nil
	}
}

// Full reports whether the peer must wait until bytes are consumed.
func (r *Receiver) Full() bool { return r.next != nil && r.unread == len(r.current)+len(r.next) }

// An Update gives the peer more credits, and perhaps a buffer, or it is a Recall.
type Update struct {
	Message Message
	// If Entry has a Length, the range from Offset of the caller's scratch memory
	// is to be written there, with the message.
	Entry  Buffer
	Offset int
}

// Update returns what the peer should be told if UpdateDue. A descriptor is encoded
// in scratch, which has TableSize bytes. Its place there is not used again until
// the peer has filled or returned that buffer, and so has had the descriptor.
//
// Credits return when a message arrives, not when it is read: its bytes are in
// the window by then, and its receive is posted again.
func (r *Receiver) Update(scratch []byte) (update Update) {
	if r.recall == recallDue {
		r.recall = recallSent
		return Update{Message: Recall}
	}
	if r.canPublish() {
		update = r.publish(scratch)
	}
	r.limit, r.asked = r.received+r.credits, false
	update.Message = grant(r.limit)
	return update
}

// UpdateDue reports whether there is anything to tell the peer.
func (r *Receiver) UpdateDue() bool {
	return r.asked || r.canPublish() || r.recall == recallDue || r.limit-r.received <= r.credits/2
}

func (r *Receiver) canPublish() bool { return r.next == nil && r.recall == noRecall }

func (r *Receiver) publish(scratch []byte) Update {
	ordinal := r.published
	r.published++
	bytes, descriptor := r.window.half(ordinal)
	if r.current == nil {
		r.current, r.currentKey = bytes, r.window.Key
	} else {
		r.next, r.nextKey = bytes, r.window.Key
	}
	offset := int(ordinal%TableEntries) * DescriptorSize
	descriptor.encode(scratch[offset:], r.peerOrder)
	entry := r.peerTable.Address + ordinal%uint64(r.peerTable.Length)*DescriptorSize
	return Update{Offset: offset, Entry: Buffer{Address: entry, Key: r.peerTable.Key, Length: DescriptorSize}}
}
