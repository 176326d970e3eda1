package mthca

import "math/bits"

// An occupancy has a bit for each place that is taken, and grows as needed.
type occupancy []uint64

func (o occupancy) lowestFree() int {
	for i, word := range o {
		if free := ^word; free != 0 {
			return i*64 + bits.TrailingZeros64(free)
		}
	}
	return len(o) * 64
}

// set takes the place that lowestFree has returned.
func (o *occupancy) set(place int) {
	if place/64 == len(*o) {
		*o = append(*o, 0)
	}
	(*o)[place/64] |= 1 << (place % 64)
}

func (o occupancy) unset(place int) { o[place/64] &^= 1 << (place % 64) }
