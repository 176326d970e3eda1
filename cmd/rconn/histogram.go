package main

import (
	"math"
	"math/bits"
	"time"
)

// A histogram holds any number of times in fixed memory. Each power of two has
// 64 buckets, so a time is known to within 1.6%.
type histogram struct {
	count   int64
	max     time.Duration
	buckets [(64 - fineBits) << fineBits]int64
}

const fineBits = 6

func (h *histogram) add(d time.Duration) {
	shift := max(0, bits.Len64(uint64(d))-fineBits-1)
	h.buckets[shift<<fineBits+int(d>>shift)]++
	h.count++
	h.max = max(h.max, d)
}

func (h *histogram) merge(other *histogram) {
	for i, count := range &other.buckets {
		h.buckets[i] += count
	}
	h.count += other.count
	h.max = max(h.max, other.max)
}

// at returns the time that this fraction of all did not exceed, rounded up.
func (h *histogram) at(fraction float64) time.Duration {
	left := int64(math.Ceil(fraction * float64(h.count)))
	for i, count := range &h.buckets {
		if left -= count; left <= 0 {
			shift := max(0, i>>fineBits-1)
			return min(h.max, time.Duration(i-shift<<fineBits+1)<<shift-1)
		}
	}
	return h.max
}
