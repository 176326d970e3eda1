package mlx

import "github.com/rdmaconn/rdmaconn/internal/device/mmio"

// A CQRing has entries whose owner bit flips with each lap. Those that have been
// written and not consumed are pending, and ours to rearrange. The adapter may
// meanwhile add more, beyond them.
type CQRing[Entry any] interface {
	// Written returns an index's entry, or nil if the adapter has not got to it on
	// this lap.
	Written(index uint32) *Entry
	// Put copies an entry to an index, with the owner bit that belongs there.
	Put(index uint32, entry Entry)
}

// Pending counts the entries from an index on, and makes them safe to read.
func Pending[Entry any](ring CQRing[Entry], first uint32) (count uint32) {
	for ring.Written(first+count) != nil {
		count++
	}
	mmio.FromDevice()
	return count
}

// Clean drops pending entries. The adapter's end of the ring cannot move, so the
// older entries slide towards it. The caller consumes the gap that they leave.
func Clean[Entry any](ring CQRing[Entry], first uint32, drop func(*Entry) bool) (gap uint32) {
	for index := first + Pending(ring, first); index != first; {
		index--
		if entry := ring.Written(index); entry == nil || drop(entry) {
			gap++
		} else if gap > 0 {
			ring.Put(index+gap, *entry)
		}
	}
	return gap
}

// TakeOver follows a resize, in which the adapter ends the old ring with a marker
// and goes on at the next index in a new one. The entries before the marker move
// up by one, over its index. The caller consumes one, if there was a marker.
func TakeOver[Entry any](old, ring CQRing[Entry], first uint32, isMarker func(*Entry) bool) (marked bool) {
	for count := range Pending(old, first) {
		entry := old.Written(first + count)
		if entry == nil || isMarker(entry) {
			return entry != nil
		}
		ring.Put(first+count+1, *entry)
	}
	return false
}
