package mlx

import "github.com/rdmaconn/rdmaconn/internal/device/driver"

// A SlotList is our own account of a shared receive queue, which no store to the
// ring can spoil. Its owner locks it, and repeats each link in the ring.
//
// The receives complete in any order, so the slots form a list. The adapter
// follows the links through what has been posted; from head to tail the same list
// goes on through the free slots. The tail is never posted: the adapter could
// read its link before we know what comes next.
type SlotList struct {
	slots      []listSlot
	head, tail uint32
	room       int
}

type listSlot struct {
	id          driver.RequestID
	next        uint32
	outstanding bool
}

// NewSlotList returns a list in which each slot leads to the one after it.
func NewSlotList(slots uint32) SlotList {
	l := SlotList{slots: make([]listSlot, slots), tail: slots - 1, room: int(slots - 1)}
	for slot := range slots {
		l.slots[slot].next = slot + 1
	}
	return l
}

// Depth is how many requests the queue holds.
func (l *SlotList) Depth() int { return len(l.slots) - 1 }

// Room is how many more can be posted.
func (l *SlotList) Room() int { return l.room }

// Take gives a request the slot at the head. There must be room.
func (l *SlotList) Take(id driver.RequestID) (slot uint32) {
	slot = l.head
	taken := &l.slots[slot]
	taken.id, taken.outstanding = id, true
	l.head = taken.next
	l.room--
	return slot
}

// Retire ends the request in a slot, if there is one, and makes that the tail.
// The former tail must be linked to it in the ring too.
func (l *SlotList) Retire(slot uint32) (id driver.RequestID, formerTail uint32, outstanding bool) {
	if slot >= uint32(len(l.slots)) || !l.slots[slot].outstanding {
		return 0, 0, false
	}
	formerTail, l.tail = l.tail, slot
	l.slots[formerTail].next, l.slots[slot].outstanding = slot, false
	l.room++
	return l.slots[slot].id, formerTail, true
}
